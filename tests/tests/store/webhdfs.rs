//! WebHDFS's own forms, as curl sees them.

use std::io::{Read, Write};
use std::net::TcpStream;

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
        (
            "",
            "/file?op=GETSNAPSHOTLIST",
            400,
            "IllegalArgumentException",
            "GETSNAPSHOTLIST is not supported",
        ),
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
fn the_store_and_a_files_blocks_are_described() {
    let store = Store::start(1, "--block-size 1MiB");
    store.sample("file", 2_500_000);
    store.fs("put file /file").ok();
    let get = |target| call(&store, "", target).1;
    let blocks =
        get("/file?op=GETFILEBLOCKLOCATIONS&offset=1048576&length=1")["BlockLocations"].take();
    let [block] = &blocks["BlockLocation"].as_array().unwrap()[..] else { panic!("{blocks}") };
    assert!(block["offset"] == 1 << 20 && block["names"][0] == store.nodes()[0]["node"], "{block}");
    assert_eq!(get("/file?op=GET_BLOCK_LOCATIONS")["LocatedBlocks"]["fileLength"], 2_500_000);
    assert_eq!(get("/?op=GETSERVERDEFAULTS")["FsServerDefaults"]["blockSize"], 1 << 20);
    assert_eq!(get("/?op=GETSTATUS")["FsStatus"]["capacity"], store.nodes()[0]["capacity_bytes"]);
}

#[test]
fn an_inodes_id_gives_away_no_name_in_a_private_directory() {
    let store = Store::start(1, "");
    store.curl("-fX PUT", "/private?op=MKDIRS&permission=700").ok();
    store.fs("put /etc/passwd /private/secret").ok();
    let id = call(&store, "", "/private/secret?op=GETFILESTATUS").1["FileStatus"]["fileId"].take();
    for rest in ["?op=OPEN", "/x?op=OPEN", "/x?op=GETFILESTATUS"] {
        let (status, reply) = call(&store, "", &format!("/.reserved/.inodes/{id}{rest}&doas=web"));
        assert!(status == 403 && !reply.to_string().contains("secret"), "{reply}");
    }
}

#[test]
fn a_create_follows_its_flags() {
    let store = Store::start(1, "");
    write(store.scratch().join("a"), "a");
    for (query, status) in [
        ("createparent=false", 404),
        ("createflag=overwrite", 404),
        ("createflag=create,append", 201),
        ("createflag=create", 403),
        ("createflag=overwrite&createparent=false", 201),
        ("createflag=append", 201),
        ("createflag=append,overwrite", 400),
        ("createflag=other", 400),
    ] {
        assert_eq!(
            call(&store, "-T a", &format!("/d/file?op=CREATE&{query}")).0,
            status,
            "{query}"
        );
    }
    assert_eq!(store.contents("/d/file"), b"aa");
}

#[test]
fn a_client_that_sends_its_whole_body_first_reads_the_refusal() {
    let store = Store::start(1, "");
    let redirect = store.curl("-X POST", "/none?op=APPEND&noredirect=true").json();
    let at_name_node = format!("{}/webhdfs/v1/none?op=TRUNCATE&newlength=0", store.http);
    for url in [redirect["Location"].as_str().unwrap(), &at_name_node] {
        let (address, target) = url.trim_start_matches("http://").split_once('/').unwrap();
        let (mut stream, body) = (TcpStream::connect(address).unwrap(), vec![0; 32 << 20]);
        let length = body.len();
        let head = format!(
            "POST /{target} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {length}\r\n\r\n"
        );
        stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 404");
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
