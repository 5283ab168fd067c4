//! The incident webhook, against a listener on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use serde_json::Value;
use tenantry_tests::*;

use crate::hogs::{start_hog, start_victim};

/// Waits for a request, answers it with `status`, and returns its body.
fn answer(listener: &TcpListener, status: &str) -> Value {
    let (stream, _) = await_some("the webhook is called", || listener.accept().ok());
    stream.set_read_timeout(Some(Duration::from_secs(10))).expect("a timeout");
    let mut reader = BufReader::new(&stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    assert!(head.starts_with("post /hooks/s3cret ") && head.contains("application/json"), "{head}");
    let mut body = vec![0; number_after(&head, "content-length:") as usize];
    reader.read_exact(&mut body).expect("a body");
    write!(&stream, "HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n").expect("a reader");
    serde_json::from_slice(&body).expect("JSON")
}

#[test]
fn a_receiver_that_fails_at_first_is_told_when_an_incident_opens_and_ends() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/hooks/s3cret", listener.local_addr().unwrap());
    let launcher = format!("env TENANTRY_INCIDENT_WEBHOOK={url}");
    let mut cluster = Cluster::launch(&launcher, "--listen 127.0.0.1:0");
    cluster.start_agent("", "");
    let _victim = start_victim(&cluster);
    std::thread::sleep(Duration::from_secs(3));

    let hog = start_hog(&cluster, "backup");
    let refused = answer(&listener, "503 Service Unavailable");
    drop(hog);
    let [opened, ended] = [(); 2].map(|()| answer(&listener, "200 OK"));
    assert_eq!(refused, opened);
    assert_eq!([&opened["event"], &ended["event"]], ["opened", "ended"]);
    assert_eq!(opened["incident"]["id"], ended["incident"]["id"]);
    assert_eq!(ended["incident"]["culprits"][0]["workflow"], "backup", "{ended}");
    assert!(ended["text"].as_str().is_some_and(|text| text.contains("victim")), "{ended}");

    let log = read(cluster.dir().join("controller.log"));
    assert!(log.contains("503") && !log.contains("s3cret"), "{log}");
}

#[test]
fn neither_the_help_nor_an_error_shows_the_url() {
    let dir = scratch();
    for (arguments, code) in [("controller --help", 0), ("controller --listen 127.0.0.1:0", 2)] {
        let mut command = words(&binary(), arguments);
        command.env("TENANTRY_DIR", dir.path()).env("TENANTRY_INCIDENT_WEBHOOK", "hooks/s3cret");
        let outcome = command.outcome();
        let said = format!("{}{}", outcome.stdout, outcome.stderr);
        assert_eq!(outcome.code, Some(code), "{said}");
        assert!(said.contains("--incident-webhook") && !said.contains("s3cret"), "{said}");
    }
}
