//! Network limits on what systemd and Docker run.

use std::io::Read;
use std::net::TcpStream;
use std::time::Instant;

use tenantry_tests::*;

/// A socket unit on a port of loopback. Its service sends zeros to whoever connects.
struct Activated {
    name: &'static str,
}

impl Activated {
    fn start(name: &'static str, socket: &str, service_file: &str, service: &str) -> Self {
        let unit = "[Unit]\nDefaultDependencies=no";
        write(
            format!("/run/systemd/system/{name}.socket"),
            format!("{unit}\n[Socket]\n{socket}\n"),
        );
        write(
            format!("/run/systemd/system/{service_file}"),
            format!("{unit}\n[Service]\n{service}\n"),
        );
        as_owner(|| systemctl(&format!("start {name}.socket")));
        Self { name }
    }
}

impl Drop for Activated {
    fn drop(&mut self) {
        as_owner(|| {
            words("systemctl", &format!("stop {0}.socket {0}*.service", self.name)).outcome()
        });
    }
}

/// What a connection delivers in the next two seconds, per second.
fn rate_of(connection: &mut TcpStream) -> f64 {
    let (began, mut piece, mut bytes) = (Instant::now(), vec![0; 1 << 16], 0);
    while began.elapsed().as_secs() < 2 {
        bytes += connection.read(&mut piece).expect("a live connection");
    }
    bytes as f64 / began.elapsed().as_secs_f64()
}

fn await_limit(connection: &mut TcpStream) {
    eventually("it is held to its limit", || (8e5..1.2e6).contains(&rate_of(connection)));
}

#[test]
fn a_socket_activated_service_is_charged_and_limited_for_its_connections() {
    let program = sh("command -v tenantry-workload").ok();
    let service = format!("ExecStart={} send-zeros\nStandardInput=socket", program.trim());
    let cluster = Cluster::on_whole_host();
    let _unit = Activated::start("feed", "ListenStream=127.0.0.1:7010", "feed.service", &service);
    cluster.tenantry("limit set feed.service --net-out 1MB/s").ok();
    let connect = || TcpStream::connect("127.0.0.1:7010").unwrap();
    await_limit(&mut connect());

    let sent = |name: &str| {
        let rows = cluster.rows(&format!("-w {name}"));
        rows.first().map_or(0.0, |row| figure(row, "net_sent_bytes"))
    };
    let before = [sent("feed.service"), sent("feed.socket") + sent("init.scope")];
    assert_near("a later connection, from its start", rate_of(&mut connect()), 1e6, 0.25);
    eventually("the service is charged", || sent("feed.service") > before[0] + 1.5e6);
    assert!(sent("feed.socket") + sent("init.scope") < before[1] + 1e5);
}

#[test]
fn slow_a_service_for_each_connection_is_limited() {
    let (socket, service) = (
        "ListenStream=127.0.0.1:7011\nAccept=yes",
        "ExecStart=cat /dev/zero\nStandardInput=socket",
    );
    let cluster = Cluster::on_whole_host();
    let _unit = Activated::start("zeros", socket, "zeros@.service", service);
    let mut connection = TcpStream::connect("127.0.0.1:7011").unwrap();
    rate_of(&mut connection);
    let units = systemctl("list-units --plain --no-legend zeros@*");
    cluster.limit(units.split(' ').next().unwrap(), "--net-out 1MB/s");
    await_limit(&mut connection);
}

#[test]
fn slow_a_containers_loopback_is_limited_and_it_gets_no_other_interface() {
    let (cluster, docker) = (Cluster::on_whole_host(), Docker::start("systemd"));
    let script = "mkdir -p /tmp; iperf3 --server &
                  until iperf3 --client 127.0.0.1 --time 600 --bitrate 40M; do sleep 1; done";
    let container = docker.run("load", "", script);
    let path = format!("/proc/{}/net/dev", container.pid());
    let sent = || number_after(&read(&path), "lo:");
    eventually("it runs free", || rate_over(1.0, sent) > 2e6);
    let before = read(&path).lines().count();
    cluster.limit(&container.workflow, "--net-out 1MB/s");
    eventually("it is held", || (8e5..1.2e6).contains(&rate_over(2.0, sent)));
    assert_eq!(read(&path).lines().count(), before);
}
