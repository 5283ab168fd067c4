//! WebHDFS's own forms, as curl sees them.

use serde_json::{Value, json};
use tenantry_tests::*;

/// The status and the JSON.
fn call(store: &Store, flags: &str, target: &str) -> (u32, Value) {
    let reply = store.curl(&format!("-L -w \\n%{{http_code}} {flags}"), target).ok();
    let (body, status) = reply.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
}

#[test]
fn names_with_any_characters_and_ranges_work() {
    let store = Store::start(1, "");
    let (bytes, path) = (store.sample("file", 3000), "/d/r%C3%A9%20%3F%26%25+");
    let chunked = "-T file -H Transfer-Encoding:chunked";
    assert_eq!(
        call(&store, chunked, &format!("{path}?op=create&permission=600&blockSize=1024")).0,
        201
    );
    let listed = call(&store, "", "/d?op=LISTSTATUS").1["FileStatuses"]["FileStatus"][0].take();
    assert_eq!(
        [&listed["pathSuffix"], &listed["permission"], &listed["length"]],
        [&json!("ré ?&%+"), &json!("600"), &json!(3000)]
    );

    store.curl("-fLo part", &format!("{path}?op=OPEN&offset=1000&length=1100")).ok();
    assert!(std::fs::read(store.scratch().join("part")).unwrap() == bytes[1000..2100]);
    assert_eq!(
        call(&store, "-X POST", &format!("{path}?op=TRUNCATE&newlength=2048")),
        (200, json!({"boolean": true}))
    );
}

#[test]
fn failures_have_the_status_and_the_class_that_clients_expect() {
    let store = Store::start(1, "");
    store.fs("put /etc/passwd /file").ok();
    assert_eq!(
        call(&store, "-X PUT", "/none?op=RENAME&destination=/other"),
        (200, json!({"boolean": false}))
    );
    for (flags, target, status, class, words) in [
        ("", "/none?op=GETFILESTATUS", 404, "FileNotFoundException", "does not exist"),
        ("", "/none?op=OPEN", 404, "FileNotFoundException", "does not exist"),
        ("-X PUT", "/file?op=CREATE", 403, "FileAlreadyExistsException", "already exists"),
        ("-X PUT", "/d?op=MKDIRS&doas=web", 403, "AccessControlException", "user=web"),
        (
            "-X PUT -H Origin:http://example.org",
            "/d?op=MKDIRS",
            403,
            "AccessControlException",
            "web page",
        ),
        ("", "/file?op=GETXATTRS", 400, "IllegalArgumentException", "GETXATTRS is not supported"),
        ("", "/file?op=OPEN&offset=-1", 400, "IllegalArgumentException", "\"offset\""),
    ] {
        let (found, reply) = call(&store, flags, target);
        assert_eq!(
            (found, &reply["RemoteException"]["exception"]),
            (status, &json!(class)),
            "{target}"
        );
        assert!(reply["RemoteException"]["message"].as_str().unwrap().contains(words), "{reply}");
    }
}

#[test]
fn a_long_directory_is_listed_whole_by_every_kind_of_client() {
    let store = Store::start(0, "");
    store.fs("mkdir -p").args((0..1100).map(|number| format!("/{number}"))).ok();
    let listed = call(&store, "", "/?op=LISTSTATUS").1;
    assert_eq!(listed["FileStatuses"]["FileStatus"].as_array().unwrap().len(), 1100);
    assert_eq!(
        call(&store, "", "?op=LISTSTATUS_BATCH").1["DirectoryListing"]["remainingEntries"],
        100
    );
    assert_eq!(store.go("ls /").ok().lines().count(), 1100);
}
