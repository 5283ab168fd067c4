//! The response times of nginx, PostgreSQL and a gRPC server, and the targets that they meet or miss.

use std::io::Write;
use std::net::TcpStream;
use std::thread::{self, sleep};
use std::time::Duration;

use serde_json::Value;
use tenantry_tests::scenarios::nginx_temp_paths;
use tenantry_tests::*;

/// Where the server behind each nginx listens. It is outside the agent's scope.
const BACKEND: u16 = 7000;

fn with_backend(cluster: Cluster) -> Servers {
    let mut servers = Servers::on(cluster);
    servers.start_unwatched(BACKEND, &format!("tenantry-workload reply {BACKEND}"));
    servers.make_certificate();
    servers
}

/// `listen` is the options of that directive.
fn nginx(servers: &mut Servers, workflow: &str, port: u16, listen: &str) {
    let temporary = nginx_temp_paths();
    let config = format!(
        "daemon off; master_process off; user root; pid {port}.pid; events {{}}
         http {{
             access_log off; {temporary}
             ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate cert.pem; ssl_certificate_key key.pem;
             server {{
                 listen 127.0.0.1:{port} {listen};
                 location / {{ proxy_pass http://127.0.0.1:{BACKEND}; }}
             }}
         }}"
    );
    write(servers.cluster.dir().join(format!("{port}.conf")), config);
    servers.start(workflow, port, &format!("nginx -e stderr -p \"$PWD\" -c {port}.conf"));
}

/// The times of so many requests by one curl, each without its connection's handshakes.
fn curl(servers: &Servers, flags: &str, url: &str, count: usize) -> Vec<f64> {
    let format = "'%{time_pretransfer} %{time_total}\\n'";
    let urls = format!(" -o /dev/null {url}").repeat(count);
    let times =
        servers.sh(&format!("curl -sk --noproxy '*' -w {format} {flags}{urls} || true")).ok();
    let took = |line: &str| {
        let (began, ended) = line.split_once(' ').expect("two times");
        ended.parse::<f64>().expect("a time") - began.parse::<f64>().expect("a time")
    };
    times.lines().map(took).collect()
}

/// A workflow's row of `latency`, once it tells of so many requests or messages.
fn latency(servers: &Servers, workflow: &str, count: usize) -> Value {
    await_some(&format!("{workflow} has {count} requests"), || {
        let reply = servers.cluster.tenantry("latency --since 1m --json").json();
        let row = rows_in(&reply, "workflows").into_iter().find(|row| row["name"] == workflow);
        row.filter(|row| figure(row, "requests") + figure(row, "untimed") >= count as f64)
    })
}

#[track_caller]
fn assert_agrees(servers: &Servers, workflow: &str, times: &[f64], unanswered: usize) {
    let row = latency(servers, workflow, times.len());
    let counts = ["requests", "unanswered", "untimed"].map(|field| figure(&row, field) as usize);
    assert_eq!(counts, [times.len(), unanswered, 0], "{row}");
    assert_near(workflow, figure(&row, "p50_seconds"), median(times), 0.1);
    let mean = times.iter().sum::<f64>() / times.len() as f64;
    assert_near("and the mean", figure(&row, "mean_seconds"), mean, 0.1);
}

fn slo_of(servers: &Servers, workflow: &str) -> Value {
    let policy = servers.cluster.tenantry("policy show --json").json();
    let slos = rows_in(&policy["policy"], "slos");
    slos.into_iter().find(|slo| slo["workflow"] == workflow).expect("a target")
}

fn side_by_side<C: Sync, T: Send>(cases: &[C], work: impl Fn(&C, u16) -> T + Sync) -> Vec<T> {
    thread::scope(|threads| {
        let work = &work;
        let all =
            cases.iter().zip(8000..).map(|(case, port)| threads.spawn(move || work(case, port)));
        all.collect::<Vec<_>>().into_iter().map(|one| one.join().expect("a client")).collect()
    })
}

fn url(listen: &str, port: u16, path: &str) -> String {
    format!("http{}://127.0.0.1:{port}{path}", if listen.contains("ssl") { "s" } else { "" })
}

#[test]
fn nginx_is_timed_as_its_client_times_it_with_and_without_tls() {
    // The name, nginx's options and curl's. One curl resumes its sessions unless it is told not to.
    let cases = [
        ("kept-alive", "", ""),
        ("deferred", "deferred", "-H connection:close"),
        ("tls12", "ssl", "--tls-max 1.2 --no-sessionid -H connection:close"),
        ("tls12-resumed", "ssl", "--tls-max 1.2 -H connection:close"),
        ("tls13", "ssl", "--no-sessionid -H connection:close"),
        ("tls13-resumed", "ssl", "-H connection:close"),
        ("tls13-deferred", "ssl deferred", "-H connection:close"),
        ("tls13-kept-alive", "ssl", ""),
        ("tls13-http2-declined", "ssl http2", "--http1.1"),
        ("continued", "", "-d body -H expect:100-continue"),
        ("tls13-continued", "ssl", "-d body -H expect:100-continue"),
        ("tls13-abandoned", "ssl", "--max-time 0.2"),
    ];
    let mut servers = with_backend(Cluster::start());
    for ((name, listen, _), port) in cases.iter().zip(8000..) {
        nginx(&mut servers, name, port, listen);
    }
    let is_abandoned = |name: &str| name.ends_with("abandoned");
    let times = side_by_side(&cases, |(name, listen, flags), port| {
        let path = if is_abandoned(name) { "/900/1000" } else { "/200/1000" };
        curl(&servers, flags, &url(listen, port, path), 11)
    });
    for ((name, ..), times) in cases.iter().zip(times) {
        assert_agrees(&servers, name, &times, if is_abandoned(name) { times.len() } else { 0 });
    }
}

#[test]
fn postgresql_is_timed_as_its_client_times_it_with_and_without_tls() {
    let cases = [
        ("plain", "sslmode=disable", "trust"),
        ("tls-declined", "sslmode=prefer", "scram-sha-256"),
        ("tls12", "sslmode=require ssl_max_protocol_version=TLSv1.2", "trust"),
        ("tls13", "sslmode=require", "scram-sha-256"),
    ];
    let mut servers = with_backend(Cluster::start());
    // It will not run as root. This way it seems not to.
    let launcher = format!("unshare --map-user={NOBODY}");
    let create = "initdb --no-sync --no-locale --username=postgres --pwfile=password data";
    servers.sh(&format!("echo secret > password; {launcher} {create}")).ok();
    for ((name, client, method), port) in cases.iter().zip(8000..) {
        let copy = format!("cp -a data {port}; cp key.pem cert.pem {port}");
        servers.sh(&format!("{copy}; echo host all all all {method} > {port}/pg_hba.conf")).ok();
        let server = format!(
            "{launcher} postgres -D {port} -p {port} -c unix_socket_directories= -c fsync=off \
             -c dynamic_shared_memory_type=mmap -c shared_buffers=1MB -c ssl={} \
             -c ssl_key_file=key.pem -c ssl_cert_file=cert.pem 2> {port}.log",
            client.contains("require")
        );
        servers.start(name, port, &server);
        let log = servers.cluster.dir().join(format!("{port}.log"));
        eventually("it is ready", || read(&log).contains("ready to accept"));
    }
    // Each connection has one query, so its start-up would be most of what is timed.
    let times = side_by_side(&cases, |(_, client, _), port| {
        let psql = format!(
            "psql -X 'host=127.0.0.1 port={port} user=postgres password=secret {client}' \
             -c '\\timing' -c 'select pg_sleep(0.2)'"
        );
        [(); 7].map(|()| number_after(&servers.sh(&psql).ok(), "Time:") / 1e3)
    });
    for ((name, ..), times) in cases.iter().zip(times) {
        assert_agrees(&servers, name, &times, 0);
    }
}

#[test]
fn http2_and_pipelining_have_no_times_but_a_reason_with_and_without_tls() {
    let cases = [
        ("h2c", "http2", "--http2-prior-knowledge"),
        ("tls12", "ssl http2", "--tls-max 1.2"),
        ("tls13", "ssl http2", ""),
        ("tls13-parallel", "ssl http2", "--parallel"),
    ];
    let mut servers = with_backend(Cluster::start());
    for ((name, listen, _), port) in cases.iter().zip(8000..) {
        nginx(&mut servers, name, port, listen);
    }
    nginx(&mut servers, "pipelined", 9000, "ssl");
    side_by_side(&cases, |(_, listen, flags), port| {
        curl(&servers, flags, &url(listen, port, "/100/1000"), 5)
    });
    let request = "GET /100/10 HTTP/1.1\\r\\nHost: test\\r\\n";
    let batch = format!("{request}\\r\\n{request}\\r\\n{request}Connection: close\\r\\n\\r\\n");
    servers.sh(&format!("printf '{batch}' | openssl s_client -quiet -connect 127.0.0.1:9000")).ok();

    let reasons = cases.iter().map(|(name, ..)| (*name, "HTTP/2"));
    for (name, reason) in reasons.chain([("pipelined", "pipeline")]) {
        let row = latency(&servers, name, 1);
        assert!(row["requests"] == 0 && row["p99_seconds"].is_null(), "{row}");
        assert!(row["reason"].as_str().unwrap().contains(reason), "{row}");
    }
}

#[test]
fn no_policy_acts_on_a_grpc_server_until_it_pushes_its_latencies() {
    let mut servers = with_backend(Cluster::without_agents());
    servers.start("api", 8000, "taskset -c 0 tenantry-workload serve-grpc 8000");
    let _client = servers.sh("exec tenantry-workload call-grpc 8000 > answers").start();
    let answers = servers.cluster.dir().join("answers");
    eventually("it is connected", || answers.exists() && !read(&answers).is_empty());
    servers.cluster.start_agent("", "");
    let cluster = &servers.cluster;
    let _hog =
        cluster.scope.child("hog").sh("exec taskset -c 0 tenantry-workload mix 8 10").start();
    cluster.apply_policy("kind = 'latency-slo'\nworkflow.api.latency = '1ms'", "");

    eventually("the target is unmeasured", || slo_of(&servers, "api")["state"] == "unmeasured");
    latency(&servers, "api", 25);
    assert!(slo_of(&servers, "api")["latency_seconds"].is_null() && cluster.decisions().is_empty());
    for command in ["latency", "explain api", "policy show"] {
        let words = cluster.tenantry(command).ok();
        assert!(words.contains("n/a") && words.contains("HTTP/2 and gRPC"), "{words}");
    }
    let metrics = cluster.curl("GET", "/metrics").ok();
    assert!(metrics.contains("tenantry_slo_state{state=\"unmeasured\""), "{metrics}");
    assert!(!metrics.contains("tenantry_slo_latency_seconds{"), "{metrics}");

    eventually("the pushed latencies count", || {
        let pushed = r#"{"workflow": "api", "seconds": [0.0005]}"#;
        cluster.curl("POST", "/v1/latency").args(["--json", pushed]).ok();
        slo_of(&servers, "api")["state"] == "met"
    });
}

#[test]
fn a_target_is_missed_when_callers_give_up_or_are_never_answered() {
    // How long every other caller waits, in milliseconds, and whether it then resets.
    let cases =
        [("reset", 200, true), ("closed", 200, false), ("hasty", 10, true), ("stuck", 5000, true)];
    let mut servers = with_backend(Cluster::start());
    let mut policy = "kind = 'latency-slo'\n".to_owned();
    for ((name, ..), port) in cases.iter().zip(8000..) {
        servers.start(name, port, &format!("tenantry-workload reply {port}"));
        policy += &format!("workflow.{name}.latency = '50ms'\n");
    }
    servers.cluster.apply_policy(&policy, "");
    side_by_side(&cases, |&(name, timeout, resets), port| {
        let send = |request: &str, timeout| {
            let mut stream =
                servers.network.run_inside(|| TcpStream::connect(("127.0.0.1", port))).unwrap();
            stream.write_all(request.as_bytes()).unwrap();
            thread::spawn(move || {
                sleep(Duration::from_millis(timeout));
                rustix::net::sockopt::set_socket_linger(stream, resets.then_some(Duration::ZERO))
            });
        };
        let mut misses = 0;
        eventually("it has been missed for a while", || {
            send("GET /0/10\n", 200);
            send("GET /600000/10\n", timeout);
            sleep(Duration::from_millis(200));
            let slo = slo_of(&servers, name);
            let is_missed = slo["state"] == "missed" || slo["state"] == "unattainable";
            assert!(is_missed || misses == 0, "{slo}");
            misses += u32::from(is_missed);
            misses == 8
        });
    });
}
