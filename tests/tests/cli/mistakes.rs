//! Each mistake gets one clear message, and leaves the running state as it was.

use std::process::Command;

use tempfile::TempDir;
use tenantry_tests::*;

/// A copy of the binary that a user with no rights can reach.
pub struct Nobody(TempDir);

impl Nobody {
    pub fn new() -> Self {
        let folder = scratch();
        sh("install -m 755 \"$TENANTRY_BIN\" \"$0\"").arg(folder.path()).ok();
        Self(folder)
    }

    pub fn tenantry(&self, arguments: &str) -> Command {
        let mut command = words("setpriv", "--reuid=65534 --regid=65534 --clear-groups");
        command.arg(self.0.path().join("tenantry")).args(arguments.split_whitespace());
        command.current_dir("/");
        command
    }
}

#[track_caller]
pub fn assert_refused(command: &mut Command, code: i32, hint: &str) {
    let Outcome { code: found, stdout, stderr } = command.outcome();
    assert_eq!((found, stdout.as_str()), (Some(code), ""), "{command:?}: {stderr}");
    assert!(stderr.starts_with("error: ") && stderr.contains(hint), "{command:?}: {stderr}");
    assert_eq!(stderr.matches("error:").count(), 1, "{stderr}");
}

/// Runs `mistakes` beside a limit, which must hold as before afterwards.
fn beside_a_limit(mistakes: impl FnOnce(&Cluster)) {
    let cluster = Cluster::start();
    let load = Load::start(Point::Cpu, &cluster.scope.child("etl"));
    cluster.limit("etl", &load.limit_flags());
    mistakes(&cluster);
    let limits = cluster.limits();
    assert!(limits.len() == 1 && limits[0]["enforced"] == true, "{limits:?}");
    assert_near("cores", load.rate_over(2.0), 0.2, 0.25);
}

#[test]
fn without_root() {
    beside_a_limit(|cluster| {
        let nobody = Nobody::new();
        let scope = &cluster.scope.path;
        for arguments in [
            &format!("agent --scope {scope}"),
            &format!("top --scope {scope}"),
            &format!("attach -w web --cgroup {scope}/etl"),
            "up --any-port",
            "demo",
            "release",
            "run -w web -- true",
        ] {
            assert_refused(
                nobody.tenantry(arguments).env("TENANTRY_DIR", cluster.dir()),
                1,
                "sudo",
            );
        }
        let doctor = nobody.tenantry("doctor").outcome();
        assert!(doctor.code == Some(1) && doctor.stdout.contains("sudo"), "{doctor:?}");
    });
}

#[test]
fn without_btf_or_cgroup2() {
    let scope = Scope::make();
    // Each lack is set up in a mount namespace of the command's own.
    for (setup, hint) in [
        ("mount -t tmpfs none /sys/kernel/btf", "CONFIG_DEBUG_INFO_BTF"),
        ("umount --all --lazy --types cgroup2", "cgroup2 is not mounted"),
    ] {
        let lacking = |arguments: &str| {
            let mut command = words("unshare", "--mount --propagation=private sh -ec");
            command.arg(format!("{setup}; \"$TENANTRY_BIN\" {arguments} --scope {}", scope.path));
            command
        };
        let dir = scratch();
        for arguments in ["agent", "top", "up --any-port"] {
            assert_refused(lacking(arguments).env("TENANTRY_DIR", dir.path()), 1, hint);
        }
        let doctor = lacking("doctor").outcome();
        assert!(doctor.code == Some(1) && doctor.stdout.contains(hint), "{doctor:?}");
        assert!(scope.descendants().is_empty());
    }
}

#[test]
fn bad_flags() {
    beside_a_limit(|cluster| {
        for (arguments, code, hint) in [
            ("limit set etl --disk-write 10M", 2, "MiB/s"),
            ("limit set etl --net-out 10mbps", 2, "Mbit/s"),
            ("limit set etl --memory 2G", 2, "2GiB"),
            ("limit set etl --memory 1MiB", 2, "from 16.0 MiB"),
            ("limit set etl --point memory-low=1GiB", 2, "no point"),
            ("limit set etl --cpu 0", 2, "0.5"),
            ("limit set etl --cpu -1", 2, "0.5"),
            ("limit set etl", 2, "at least one limit"),
            ("limit set etl --cpu 1 --for soon", 2, "2h"),
            ("limit set etl --cpu 1 --path /", 2, "disk limit"),
            ("limit set etl --cpu 1 --point gpu=1", 2, "gpu"),
            ("limit set etl --cpu 1 --disk-read 1MB/s --path /proc", 1, "has no block device"),
            ("limit set etl --cpu 1 --for 2M", 2, "ambiguous"),
            ("limit clear", 2, "--all"),
            (&format!("attach -w web --pid {}", cluster.controller_id()), 2, "--move"),
            (&format!("attach -w web --pid {} --move", cluster.controller_id()), 1, "protected"),
            ("attach -w web --cgroup /tenantry-test-nowhere", 1, "no cgroup"),
            ("agent --scope /tenantry-test-nowhere", 1, "no cgroup"),
            ("controller --listen 127.0.0.1:0", 1, "already"),
            (&format!("agent --scope {}", cluster.scope.path), 1, "already"),
            ("up --any-port", 1, "already"),
            ("usage --dir /tenantry-test-nowhere", 1, "no controller is running"),
        ] {
            assert_refused(&mut cluster.tenantry(arguments), code, hint);
        }
    });
}

#[test]
fn bad_config_files() {
    beside_a_limit(|cluster| {
        let file = cluster.dir().join("agent.toml");
        let agent = || {
            let mut agent = cluster.tenantry(&format!("agent --scope {}", cluster.scope.path));
            agent.arg("--config").arg(&file);
            agent
        };
        assert_refused(&mut agent(), 1, "agent.toml");
        for (contents, hint) in [
            ("\n[[rule]\n", "line 2"),
            ("[[rules]]\n", "`rule`"),
            ("[[rule]]\nworkflow = 'etl'\n", "one of `cgroup`, `unit`"),
            ("[[rule]]\nrole = 'a'\nworkflow = 'etl'\n", "needs a `server`"),
            ("[[rule]]\nrole = 'a'\nunit = 'b'\nworkflow = 'etl'\n", "one of `cgroup`, `unit`"),
            ("[[rule]]\naddress = '::1'\nserver = 'pg'\nworkflow = 'etl'\n", "only with `role`"),
            ("[[rule]]\naddress = '10.0.0.0/40'\nworkflow = 'etl'\n", "0 to 32"),
            ("[[split]]\nworkflow = 'pg'\nby = 'user'\n", "line 3: cannot split by"),
            ("protect = 'db'\n", "line 1"),
        ] {
            write(&file, contents);
            assert_refused(&mut agent(), 1, hint);
        }
    });
}
