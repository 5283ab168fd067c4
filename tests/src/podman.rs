//! Root's Podman, in a guest with systemd.

use std::process::Command;

use crate::docker::{RUN_FLAGS, with_image_archive};
use crate::{Cgroup, Run, Service, as_owner, eventually, require_guest, sh, words, write};

/// Where its Docker API is served.
const SOCKET: &str = "/run/podman.sock";

/// One version, with an image called `busybox`. All that it has stored goes when this is dropped.
pub struct Podman {
    program: &'static str,
    api: Option<Service>,
}

impl Podman {
    /// Debian's 4.3, with BoltDB, crun and the systemd cgroup manager.
    pub fn version_4() -> Self {
        Self::start("/usr/bin/podman --runtime crun --cgroup-manager systemd")
    }

    /// Version 5, with SQLite, runc and the cgroupfs manager.
    pub fn version_5() -> Self {
        Self::start("/usr/lib/podman-5/bin/podman --runtime runc --cgroup-manager cgroupfs")
    }

    fn start(program: &'static str) -> Self {
        require_guest();
        std::fs::create_dir_all("/etc/containers").expect("a folder");
        write(
            "/etc/containers/policy.json",
            r#"{"default": [{"type": "insecureAcceptAnything"}]}"#,
        );
        let podman = Self { program, api: None };
        with_image_archive(&format!("{program} import - busybox"));
        podman
    }

    /// Runs a shell script in a new container, as [`Docker::run`](crate::Docker::run) does.
    pub fn run(&self, name: &str, flags: &str, script: &str) {
        let arguments = format!("run --detach --name {name} {flags} {RUN_FLAGS}");
        as_owner(|| self.command(&arguments).arg(script).ok());
    }

    /// Where a container's first process is in the v2 tree.
    pub fn cgroup_of(&self, name: &str) -> Cgroup {
        let pid = self.command(&format!("inspect --format {{{{.State.Pid}}}} {name}")).ok();
        Cgroup::of_process(pid.trim().parse().expect("a PID"))
    }

    /// Serves Docker's API, and returns the value for `DOCKER_HOST`.
    pub fn serve(&mut self) -> String {
        let (program, url) = (self.program, format!("unix://{SOCKET}"));
        let settings = format!("Delegate=yes\nExecStart={program} system service --time 0 {url}");
        self.api = Some(Service::start("podman", &settings));
        eventually("Podman listens", || std::os::unix::net::UnixStream::connect(SOCKET).is_ok());
        url
    }

    /// `podman` as at a terminal. Inside a service, it would give conmon no cgroup.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = words("env", &format!("{} {arguments}", self.program));
        command.env_remove("INVOCATION_ID");
        command
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        as_owner(|| self.command("rm --all --force").outcome());
        self.api = None;
        self.command("system reset --force").outcome();
        // The other version would not start with these.
        let state = "/var/lib/containers /run/containers /run/libpod /dev/shm/libpod_lock";
        sh(format!("rm -rf {state} {SOCKET}")).outcome();
    }
}
