//! The .deb and the tarball, which xtask makes of the binary under test, and the units in them.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tenantry_tests::*;

const ALL_UNITS: &str = "tenantry-controller tenantry-agent tenantry-name-node tenantry-data-node \
                         tenantry-resource-manager tenantry-node-manager";

/// The .deb, for as long as this lives.
struct Installed {
    _audit: Audit,
}

impl Installed {
    fn deb() -> Self {
        require_guest();
        let installed = Self { _audit: Audit::begin() };
        // The guest has systemd from outside dpkg's database.
        sh("dpkg --install --ignore-depends=systemd /guest/packages/*.deb").ok();
        installed
    }

    fn purge(self) {
        words("dpkg", "--purge tenantry").ok();
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", words("journalctl", "--lines=60").outcome().stdout);
            words("dpkg", "--purge tenantry").outcome();
        }
    }
}

fn tenantry(arguments: &str) -> Command {
    let mut command = words("/usr/bin/tenantry", arguments);
    // The store's superuser is whoever runs the name node.
    command.env("HADOOP_USER_NAME", "tenantry");
    command
}

fn show(unit: &str, property: &str) -> String {
    systemctl(&format!("show --value --property={property} {unit}"))
}

/// The files, accounts and cgroups that a package or its daemons could leave.
fn traces() -> BTreeSet<String> {
    let places = "/etc /var /run /usr/lib/systemd/system /usr/lib/sysusers.d /usr/lib/tmpfiles.d";
    let script = format!(
        "find {places} /sys/fs/cgroup -path /etc/alternatives -prune -o -name '*tenantry*' -print
         find /run/systemd -name '50-*.conf'
         grep -h tenantry /etc/passwd /etc/group || true
         cd /usr/share; ls -d ../bin/tenantry tenantry doc/tenantry man/man1/tenantry.1.gz \
             bash-completion/completions/tenantry 2> /dev/null || true"
    );
    sh(script).ok().lines().map(Into::into).collect()
}

#[test]
fn the_deb_installs_names_and_limits_a_service_lets_go_when_killed_and_purges() {
    let (service, before) = (Service::spinning("shop", ""), traces());
    // Under emulation, it would leave the installation half a CPU.
    systemctl("kill --signal=STOP shop.service");
    let installed = Installed::deb();
    assert_eq!(systemctl("list-units --quiet --state=active tenantry-*.service"), "");
    assert_eq!(show("tenantry-agent", "UnitFileState"), "disabled");
    assert!(Path::new("/usr/share/bash-completion/completions/tenantry").exists());
    assert!(sh("zcat /usr/share/man/man1/tenantry-limit-set.1.gz").ok().contains(r"\-\-cpu"));

    systemctl("enable --now tenantry-controller tenantry-agent");
    systemctl("kill --signal=CONT shop.service");
    eventually("top names the services", || {
        let table = tenantry("top --once").ok();
        table.contains("shop.service") && table.contains("tenantry-controller.service")
    });
    let limit = tenantry("limit set shop.service --cpu 0.2 --json").json();
    assert_eq!(limit["limits"][0]["enforced"], true, "{limit}");
    assert_near("cores", service.cores(), 0.2, 0.25);

    systemctl("kill --signal=KILL tenantry-agent.service");
    within(15.0, "it runs free", || service.cores() > 0.6);
    systemctl("kill --signal=STOP shop.service");
    assert_eq!(show("tenantry-agent", "ActiveState"), "failed", "a killed agent stays away");

    installed.purge();
    assert_eq!(Vec::from_iter(traces().difference(&before)), [""; 0]);
    assert_eq!(systemctl("list-units --quiet --all tenantry-*.service"), "");
    systemctl("kill --signal=KILL shop.service");
}

#[test]
fn slow_all_six_units_run_a_metered_job_under_their_hardening() {
    let (before, installed) = (traces(), Installed::deb());
    assert_eq!(
        sh("cd /usr/lib/systemd/system; systemd-analyze verify --man=no tenantry-* 2>&1").ok(),
        ""
    );
    systemctl(&format!("start {ALL_UNITS}"));
    write("/tmp/words", "b a b\n");
    eventually("the store takes a file", || {
        tenantry("fs -w etl put -f /tmp/words /words").succeeds()
    });
    let job = "job streaming -w etl -input /words -output /counts -D dfs.replication=1";
    tenantry(job).args(["-mapper", "xargs -rn 1", "-reducer", "uniq -c"]).ok();
    let counts = tenantry("fs cat /counts/part-00000").ok();
    assert_eq!(Vec::from_iter(counts.split_whitespace()), ["1", "a", "2", "b"]);
    assert_eq!(tenantry("job run --user ann -- id -un").ok(), "ann\n");
    let by_nobody = "setpriv --reuid=nobody env HADOOP_USER_NAME=tenantry /usr/bin/tenantry fs ls";
    assert!(sh(by_nobody).outcome().stderr.contains("nobody may not act as"));
    eventually("its jobs are charged", || tenantry("usage -w etl").ok().contains("etl/job_"));
    for point in ["store.rpc=100/s", "store.block-read=9MB/s", "jobs.launch=9/s"] {
        let limit = tenantry(&format!("limit set etl --point {point} --json")).json();
        assert_eq!(limit["limits"][0]["enforced"], true, "{limit}");
    }

    systemctl(&format!("reload {ALL_UNITS}"));
    let log = || words("journalctl", "--output=cat --unit=tenantry-*").ok();
    eventually("all have reloaded", || log().matches("INFO reloaded").count() >= 6);
    // systemd says the second when it drops a notification from another process than the main one.
    assert!(!log().contains("did not load") && !log().contains("reception only"), "{}", log());
    for unit in ALL_UNITS.split_whitespace() {
        assert_eq!([show(unit, "ActiveState"), show(unit, "NRestarts")], ["active", "0"], "{unit}");
    }

    tenantry("job run --detach -- sleep 601").ok();
    let sleeps = || words("pgrep", "--full --exact sleep.601").succeeds();
    eventually("a container runs", sleeps);
    systemctl("kill --signal=KILL tenantry-node-manager");
    eventually("it has gone with its node manager", || !sleeps());

    let blocks = || sh("find /var/lib/tenantry/data-node/blocks -name '*.sums' | sort").ok();
    systemctl("stop tenantry-data-node");
    let had = blocks();
    installed.purge();
    assert!(!had.is_empty() && blocks() == had);
    sh("test -s /var/lib/tenantry/name-node/journal; rm -r /var/lib/tenantry").ok();
    sh("userdel tenantry; groupdel tenantry || ! getent group tenantry").ok();
    let left = Vec::from_iter(traces().difference(&before).cloned());
    // systemd keeps an empty slice until the next boot.
    assert!(left.iter().all(|trace| trace.ends_with("tenantry.slice")), "{left:?}");
}

#[test]
fn slow_the_agents_unit_reloads_throttles_all_it_should_and_cleans_up_without_a_guardian() {
    let (installed, disk) = (Installed::deb(), Disk::make());
    systemctl("start tenantry-controller tenantry-agent");
    let service = Service::spinning("cart", "User=nobody");
    write("/etc/tenantry/agent.toml", "[[rule]]\nunit = 'cart'\n");
    assert_ne!(words("systemctl", "reload tenantry-agent").outcome().code, Some(0));
    write("/etc/tenantry/agent.toml", "[[rule]]\nunit = 'cart'\nworkflow = 'web'\n");
    systemctl("reload tenantry-agent");
    let limits =
        format!("--cpu 0.2 --net-out 1MB/s --disk-read 1MB/s --path {}", disk.mount.display());
    tenantry(&format!("limit set web {limits}")).ok();
    let is_held = || service.property("CPUQuotaPerSecUSec") == "200ms";
    eventually("it is throttled", is_held);
    assert!(!tenantry("limit list --json").ok().contains("\"enforced\": false"));
    let seen = Transfer::BRIEF.run(&service.cgroup);
    assert_near("its traffic, in a namespace of its own", seen.rate, 1e6, 0.25);
    assert!(tenantry("run -w etl -- cat /proc/self/cgroup").ok().contains("etl.workflow"));

    sh("dpkg --install --ignore-depends=systemd /guest/packages/*.deb").ok();
    eventually("the limit is back after an upgrade", is_held);

    let agent = show("tenantry-agent", "MainPID").parse().expect("a process");
    let guardian = words("pgrep", &format!("--parent {agent} --exact tenantry-guard")).ok();
    signal(agent, Signal::STOP);
    signal(guardian.trim().parse().expect("a process"), Signal::KILL);
    assert!(is_held());
    within(150.0, "the watchdog ends it, and its unit undoes the limit", || !is_held());
    eventually("another agent sets it again", is_held);
    assert_eq!(show("tenantry-agent", "NRestarts"), "1");

    installed.purge();
    assert_eq!(service.property("DropInPaths"), "");
}

#[test]
fn slow_the_tarball_runs_from_usr_local() {
    require_guest();
    let _audit = Audit::begin();
    let install =
        "tar -C /usr/local --strip-components=1 --no-overwrite-dir -xf /guest/packages/*.tar
                   cp -rT /usr/local/share/tenantry/config /etc/tenantry
                   systemd-sysusers tenantry.conf; systemd-tmpfiles --create tenantry.conf
                   systemctl daemon-reload; systemctl start tenantry-controller tenantry-agent";
    sh(install).ok();
    let program = format!("/proc/{}/exe", show("tenantry-agent", "MainPID"));
    assert_eq!(Path::new(&program).read_link().ok(), Some("/usr/local/bin/tenantry".into()));
    eventually("it measures", || {
        words("/usr/local/bin/tenantry", "usage").ok().contains("job.service")
    });

    let remove = "systemctl stop tenantry-controller tenantry-agent; cd /usr/local
                  tar -tf /guest/packages/*.tar | cut -d/ -f2- | grep '[^/]$' | xargs rm
                  rm -r /etc/tenantry /var/lib/tenantry; userdel tenantry
                  systemctl daemon-reload";
    sh(remove).ok();
}

#[test]
fn slow_the_packaged_agent_limits_a_role_of_a_postgresql_unit_and_lets_go_when_killed() {
    let (installed, home) = (Installed::deb(), "/var/tmp/database");
    sh(format!(
        "mkdir {home}; tar -xf /usr/share/tenantry-test-postgresql.tar -C {home}
         chown -R {NOBODY} {home}; chmod 700 {home}"
    ))
    .ok();
    let flags = "-k /tmp -h '' -c cluster_name=15/main -c jit=off -c shared_buffers=16MB";
    let program = "/usr/lib/postgresql/15/bin/postgres";
    let database = Service::start(
        "database",
        &format!("User={NOBODY}\nExecStart={program} -D {home} {flags}"),
    );
    let psql = |role: &str, query: &str| {
        let mut command = words("psql", &format!("-X -h /tmp -U {role} postgres -c"));
        command.arg(query);
        command
    };
    let create = "create role analytics login";
    eventually("it is ready", || psql("postgres", create).succeeds());
    systemctl("start tenantry-controller tenantry-agent");
    tenantry("attach --unit database.service -w pg").ok();
    let _query = psql("analytics", "do $$ begin loop end loop; end $$").start();
    tenantry("limit set pg/analytics --cpu 0.2").ok();
    eventually("it is held", || database.cores() < 0.3);
    assert_near("cores", database.cores(), 0.2, 0.25);
    assert_eq!(tenantry("limit list --json").json()["limits"][0]["enforced"], true);

    systemctl("kill --signal=KILL tenantry-agent.service");
    within(15.0, "it runs free", || database.cores() > 0.6);
    installed.purge();
    drop(database);
    std::fs::remove_dir_all(home).unwrap();
}
