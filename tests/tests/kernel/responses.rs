//! Response times on each kernel, against the client's clock. The suite `policy` has real servers.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SendFlags, SocketType, sockopt};
use serde_json::Value;
use tenantry_tests::*;

const REQUESTS: usize = 5;
/// In a row, and so fast that most of them are not timed.
const BUSY_REQUESTS: usize = 10_000;
const WAIT: Duration = Duration::from_millis(200);

/// A workflow's name, and what its client does at an address. That returns a time in seconds.
type Case = (&'static str, fn(SocketAddr) -> f64);

/// Gives each case a server, and runs it `REQUESTS` times. Returns each one's times, and the rows
/// of `latency` once they are `complete`.
fn run(cases: &[Case], complete: impl Fn(&Value) -> bool) -> (Vec<[f64; REQUESTS]>, Vec<Value>) {
    let (cluster, network) = (Cluster::start(), Namespace::make());
    // Fast Open on every listener, without a cookie.
    network.tune("tcp_fastopen", 0x607);
    let serve = |((name, _), port): (&Case, u16)| {
        let script = format!("exec {} tenantry-workload reply {port}", network.enter());
        cluster.scope.child(name).sh(script).start()
    };
    let _servers: Vec<_> = cases.iter().zip(7000..).map(serve).collect();
    (7000..).take(cases.len()).for_each(|port| network.await_listener(port));
    let measure = |(_, client): &Case, port: u16| {
        network.run_inside(|| [(); REQUESTS].map(|()| client(([127, 0, 0, 1], port).into())))
    };
    let times = thread::scope(|threads| {
        let clients = cases.iter().zip(7000..);
        let clients: Vec<_> =
            clients.map(|(case, port)| threads.spawn(move || measure(case, port))).collect();
        clients.into_iter().map(|client| client.join().expect("a client")).collect()
    });
    let mut rows = Vec::new();
    eventually("all are reported", || {
        let now = rows_in(&cluster.tenantry("latency --since 1m --json").json(), "workflows");
        if now != rows {
            println!("{}", Value::from(now.clone()));
        }
        rows = now;
        rows.len() == cases.len() && rows.iter().all(&complete)
    });
    (times, rows)
}

fn send(to: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(to).expect("a server");
    stream.set_nodelay(true).expect("a socket");
    stream.write_all(request.as_bytes()).expect("a server that reads");
    stream
}

/// The seconds from now until so many bytes have come.
fn receive(mut stream: &TcpStream, bytes: usize) -> f64 {
    let began = Instant::now();
    stream.read_exact(&mut vec![0; bytes]).expect("a reply");
    began.elapsed().as_secs_f64()
}

fn give_up(stream: TcpStream, linger: Option<Duration>) -> f64 {
    let began = Instant::now();
    sleep(WAIT);
    sockopt::set_socket_linger(stream, linger).expect("a socket");
    began.elapsed().as_secs_f64()
}

#[test]
fn a_request_counts_with_its_callers_time_whether_or_not_it_is_answered() {
    let answered: [Case; 7] = [
        ("after-no-reply", |to| {
            let mut stream = send(to, "noreply\n");
            sleep(WAIT / 2);
            stream.write_all(b"GET /200/10 and no more\n").unwrap();
            receive(&stream, 10)
        }),
        ("fast-open", |to| {
            let socket =
                rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
            let fast_open = SendFlags::from_bits_retain(0x2000_0000);
            rustix::net::sendto(&socket, b"GET /200/10\n", fast_open, &to).unwrap();
            receive(&socket.into(), 10)
        }),
        ("half-closed", |to| {
            let stream = send(to, "GET /200/10 and no more\n");
            stream.shutdown(Shutdown::Write).unwrap();
            receive(&stream, 10)
        }),
        ("in-two-parts", |to| receive(&send(to, "GET /100/10/100\n"), 20)),
        ("long", |to| receive(&send(to, "GET /200/500000\n"), 500_000)),
        ("then-goodbye", |to| {
            let mut stream = send(to, "GET /200/10\n");
            let took = receive(&stream, 10);
            stream.write_all(b"quit\n").unwrap();
            took
        }),
        ("then-silent", |to| {
            let stream = send(to, "GET /200/10\n");
            let took = receive(&stream, 10);
            std::mem::forget(stream);
            took
        }),
    ];
    let abandoned: [Case; 2] = [
        ("closed", |to| give_up(send(to, "GET /900/10\n"), None)),
        ("reset", |to| give_up(send(to, "GET /900/10\n"), Some(Duration::ZERO))),
    ];
    let cases = [&answered[..], &abandoned].concat();
    let (times, rows) = run(&cases, |row| figure(row, "requests") >= REQUESTS as f64);
    for (at, ((name, _), times)) in cases.iter().zip(times).enumerate() {
        let (row, unanswered) =
            (named(&rows, name), if at < answered.len() { 0 } else { REQUESTS });
        assert!(row["requests"] == REQUESTS && row["unanswered"] == unanswered, "{row}");
        assert_near(name, figure(row, "p50_seconds"), median(&times), margin(0.1));
    }
}

/// Returns the connection, and the median time of its requests.
fn keep_busy(to: SocketAddr) -> (TcpStream, f64) {
    let mut stream = send(to, "");
    let request = |_| {
        let began = Instant::now();
        stream.write_all(b"GET /0/10 and no more\n").expect("a server");
        receive(&stream, 10);
        began.elapsed().as_secs_f64()
    };
    let times = Vec::from_iter((0..BUSY_REQUESTS).map(request));
    (stream, median(&times))
}

#[test]
fn a_busy_servers_requests_are_all_counted_and_a_long_one_among_them_is_timed() {
    fn then(to: SocketAddr, request: &str, bytes: usize) -> f64 {
        let (mut stream, _) = keep_busy(to);
        stream.write_all(request.as_bytes()).unwrap();
        let took = receive(&stream, bytes);
        std::mem::forget(stream);
        took
    }
    let cases: [Case; 5] = [
        ("closed", |to| keep_busy(to).1),
        ("silent", |to| then(to, "GET /0/10 and no more\n", 10)),
        ("late", |to| then(to, "GET /200/10 and no more\n", 10)),
        ("late-part", |to| then(to, "GET /0/10/200 and no more\n", 20)),
        ("stuck", |to| then(to, "GET /50000/10 and no more\n", 0)),
    ];
    let count = |name: &Value| {
        REQUESTS * (BUSY_REQUESTS + usize::from(name != "closed" && name != "stuck"))
    };
    let (times, rows) = run(&cases, |row| match row["name"].as_str() {
        // Those just before a request that waits are counted when it ends.
        Some("stuck") => row["pending"] == REQUESTS,
        _ => row["requests"] == count(&row["name"]),
    });
    let (usual, clients) = (figure(named(&rows, "closed"), "p50_seconds"), median(&times[0]));
    assert!(usual > 0.0 && usual < clients, "{usual} s, where the client has {clients}");
    for (at, name) in [(2, "late"), (3, "late-part")] {
        let longest = times[at].into_iter().fold(0.0, f64::max);
        assert_near(name, figure(named(&rows, name), "max_seconds"), longest, margin(0.15));
    }
}

#[test]
fn what_cannot_be_timed_has_no_times_but_a_reason() {
    let cases: [Case; 7] = [
        ("large", |to| {
            // The second is longer than what the server reads ahead.
            let padded = format!("GET /50/10 {}\n", "x".repeat(20_000));
            receive(&send(to, &padded.repeat(2)), 20)
        }),
        ("batch", |to| receive(&send(to, &"GET /30/10 HTTP/1.1\r\n\r\n".repeat(3)), 3 * 49)),
        ("window", |to| {
            let mut stream = send(to, "GET /200/10\n");
            sleep(WAIT / 4);
            stream.write_all(b"GET /10/20\n").unwrap();
            receive(&stream, 30)
        }),
        ("stream", |to| receive(&send(to, "GET /0/10/200/200/200\n"), 40)),
        ("http2", |to| give_up(send(to, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), None)),
        ("ssh", |to| give_up(send(to, "SSH-2.0-OpenSSH_9.2\r\n"), None)),
        ("stuck", |to| {
            std::mem::forget(send(to, "GET /600000/10\n"));
            0.0
        }),
    ];
    let (_, rows) = run(&cases, |row| {
        figure(row, "untimed") + figure(row, "pending") >= REQUESTS as f64
            && row["reason"] != Value::Null
    });
    let reasons =
        ["pipeline", "pipeline", "pipeline", "streams", "HTTP/2", "SSH", "no request has ended"];
    for ((name, _), reason) in cases.iter().zip(reasons) {
        let row = named(&rows, name);
        assert!(row["reason"].as_str().unwrap().contains(reason), "{row}");
        assert!(row["p50_seconds"].is_null() && row["mean_seconds"].is_null(), "{row}");
    }
}
