//! Unmodified clients, and Hadoop's own idea of how a file system behaves.

use tenantry_tests::*;

#[test]
fn hadoops_contract_tests_pass() {
    let store = Store::start(3, "");
    let junit = "org.junit.platform.console.ConsoleLauncher execute --disable-ansi-colors";
    let classes = clients().join("classes").display().to_string();
    let report =
        store.java(&format!("-Dstore={} {junit} --scan-classpath {classes}", store.url)).ok();
    println!("{report}");
    let count = |what: &str| -> u32 {
        let line = report.lines().find(|line| line.contains(what)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    assert_eq!(count("tests successful"), count("tests found"));
    assert!(count("tests successful") > 140);
}

fn compare_with_hdfs(seed: u32, operations: u32) {
    let store = Store::start(1, "");
    let folder = store.scratch().join("hdfs");
    let seen = store
        .java(&format!("Differential {} {} {seed} {operations}", store.url, folder.display()))
        .ok();
    println!("{seen}");
    for outcome in [
        " append\n",
        " concat\n",
        " rename2\n",
        " truncate\n",
        " setAcl\n",
        " removeAclEntries\n",
        " getXAttr\n",
        "AclException",
        "AccessControlException",
        "ParentNotDirectoryException",
    ] {
        assert!(seen.contains(outcome), "the sequence has no {outcome}");
    }
}

#[test]
fn slow_many_random_operations_end_as_they_do_on_hdfs() {
    (1..4).for_each(|seed| compare_with_hdfs(seed, 10_000));
}

const CLIENTS: [&str; 7] = ["tenantry", "hadoop", "go", "hdfs_native", "hdfs", "fsspec", "curl"];

/// Has a client `put`, `append` or `get` a file.
fn run_client(store: &Store, client: &str, action: &str, local: &str, remote: &str) {
    let mut command = match (client, action) {
        ("tenantry", "append") => store.fs(&format!("put --append {local} {remote}")),
        ("tenantry", "get") => store.fs(&format!("get {remote} {local}")),
        ("tenantry", _) => store.fs(&format!("put {local} {remote}")),
        ("hadoop", "append") => store.hadoop(&format!("-appendToFile {local} {remote}")),
        ("hadoop", _) => store.hadoop(&format!("-D dfs.blocksize=1m -put {local} {remote}")),
        ("go", "get") => store.go(&format!("get {remote} {local}")),
        ("go", _) => store.go(&format!("put {local} {remote}")),
        ("curl", "put") => store.curl(&format!("-fLT {local}"), &format!("{remote}?op=CREATE")),
        ("curl", "append") => {
            store.curl(&format!("-X POST -fLT {local}"), &format!("{remote}?op=APPEND"))
        }
        ("curl", _) => store.curl(&format!("-fLo {local}"), &format!("{remote}?op=OPEN")),
        _ => {
            let url = if client == "hdfs_native" { &store.url } else { &store.http };
            store.python("client.py", &format!("{client} {url} {action} {local} {remote}"))
        }
    };
    command.ok();
}

#[test]
fn seven_clients_read_and_append_to_one_anothers_files() {
    let store = Store::start(3, "--block-size 1MiB");
    let mut expected = CLIENTS.map(|client| store.sample(client, 2_500_001));
    CLIENTS
        .iter()
        .for_each(|client| run_client(&store, client, "put", client, &format!("/{client}")));
    let more = store.sample("more", 700_003);
    // The Go client's shell cannot append, and fsspec can only while it writes a new file.
    for (at, client) in
        CLIENTS.iter().enumerate().filter(|(_, client)| !["go", "fsspec"].contains(client))
    {
        let at = (at + 1) % CLIENTS.len();
        run_client(&store, client, "append", "more", &format!("/{}", CLIENTS[at]));
        expected[at].extend(&more);
    }

    // Each start of Java costs seconds, so that client gets them all at once.
    store.hadoop("-get / by-hadoop").ok();
    for reader in CLIENTS {
        std::fs::create_dir_all(store.scratch().join(format!("by-{reader}"))).unwrap();
        for (writer, expected) in CLIENTS.iter().zip(&expected) {
            let local = format!("by-{reader}/{writer}");
            if reader != "hadoop" {
                run_client(&store, reader, "get", &local, &format!("/{writer}"));
            }
            assert!(std::fs::read(store.scratch().join(&local)).unwrap() == *expected, "{local}");
        }
    }
    let checksum = store.curl("-fL", "/hadoop?op=GETFILECHECKSUM").json()["FileChecksum"].take();
    let [algorithm, bytes] = ["algorithm", "bytes"].map(|field| checksum[field].as_str().unwrap());
    assert_eq!(store.hadoop("-checksum /hadoop").ok(), format!("/hadoop\t{algorithm}\t{bytes}\n"));
}

#[test]
fn hadoop_reports_on_the_store_and_finds_a_file_below_an_inode() {
    let store = Store::start(2, "");
    write(store.scratch().join("note"), "hello");
    store.fs("mkdir /before").ok();
    store.fs("put note /before/note").ok();
    let admin = "org.apache.hadoop.hdfs.tools.DFSAdmin";
    let report = store.java(&format!("{admin} -fs {} -report", store.url)).ok();
    assert!(
        report.contains("Live datanodes (2)") && report.contains("Missing blocks: 0"),
        "{report}"
    );

    let id = store.curl("-f", "/before?op=GETFILESTATUS").json()["FileStatus"]["fileId"].take();
    store.fs("mv /before /after").ok();
    assert_eq!(store.hadoop(&format!("-cat /.reserved/.inodes/{id}/note")).ok(), "hello");
    let unknown = store.curl("", "/.reserved/.inodes/999999?op=GETFILESTATUS").json();
    assert_eq!(unknown["RemoteException"]["exception"], "FileNotFoundException");
}

#[test]
fn slow_hadoop_copies_acls_and_extended_attributes_over_both_protocols() {
    let store = Store::start(1, "");
    store.fs("put /etc/passwd /file").ok();
    store.hadoop("-setfacl -m user:ann:rw-,group:ops:r-- /file").ok();
    store.hadoop("-setfattr -n user.origin -v 0x00ff /file").ok();
    let web = store.http.replace("http://", "webhdfs://");
    store.hadoop(&format!("-cp -ptopax /file {web}/copy")).ok();
    store.hadoop(&format!("-cp -ptopax {web}/copy /back")).ok();
    for (command, expected) in [("getfacl", "user:ann:rw-"), ("getfattr", "user.origin=0sAP8=")] {
        let [first, last] = ["/file", "/back"]
            .map(|path| store.fs(&format!("{command} {path}")).ok().replace(path, ""));
        assert!(first == last && first.contains(expected), "{first}{last}");
    }
}

#[test]
fn hadoop_plans_a_job_over_webhdfs() {
    let store = Store::start(1, "--block-size 1MiB");
    write(store.scratch().join("lines"), "a line of text\n".repeat(200_000));
    store.fs("put lines /lines").ok();
    let url = store.http.replace("http://", "webhdfs://");
    let job = "org.apache.hadoop.streaming.HadoopStreaming -D hadoop.tmp.dir=hadoop";
    let staging = store.scratch().join("staging");
    let own = format!("-D mapreduce.jobtracker.staging.root.dir={}", staging.display());
    store
        .java(&format!("{job} {own} -input {url}/lines -output out -mapper wc -reducer NONE"))
        .ok();
    let parts = parts_in(&store.scratch().join("out"));
    let counts = parts.values().filter_map(|part| {
        String::from_utf8_lossy(part).split_whitespace().next()?.parse::<u32>().ok()
    });
    assert_eq!((counts.clone().count(), counts.sum::<u32>()), (3, 200_000));
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let store = Store::start(1, "");
    let outcome = store.hadoop("-createSnapshot /").outcome();
    assert_eq!(outcome.code, Some(1));
    assert!(outcome.stderr.contains("createSnapshot is not supported"), "{outcome:?}");
}

#[test]
fn slow_spark_writes_and_queries_the_flights_as_parquet() {
    let store = Store::start(3, "");
    store.python("flights_table.py", "flights.csv").ok();
    assert_eq!(
        store.python("flights.py", &format!("flights.csv {}/flights", store.url)).ok(),
        "336776\n"
    );
    assert_eq!(store.fs("ls /flights").ok().matches("month=").count(), 12);
}
