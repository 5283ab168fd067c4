//! Debian's Docker, in a guest with systemd.

use std::ffi::OsStr;
use std::marker::PhantomData;

use crate::{Cgroup, Run, Service, as_owner, scratch, sh, words};

/// All that goes before a container's script.
pub(crate) const RUN_FLAGS: &str = "--stop-signal KILL --network none \
    --volume /usr:/usr:ro --volume /guest/bin:/sbin:ro busybox /bin/sh -c";

/// Runs a shell's `command`, with the files of the image `busybox` on its input.
pub(crate) fn with_image_archive(command: &str) {
    let archive = "mkdir bin tmp; cp /usr/bin/busybox bin; ln -s busybox bin/sh
                   ln -s usr/lib lib; ln -s usr/lib64 lib64; tar -c .";
    let image = scratch();
    sh(format!("{archive} | {command}")).current_dir(&image).ok();
}

/// Runs `docker`, and returns its output.
#[track_caller]
pub fn docker(arguments: &str) -> String {
    words("docker", arguments).ok().trim().into()
}

/// The daemon, and an image called `busybox`. It has no bridge.
pub struct Docker {
    _daemon: Service,
}

impl Docker {
    /// For `DOCKER_HOST`.
    pub const HOST: &str = "unix:///run/docker.sock";

    /// Starts it with the cgroup driver `systemd` or `cgroupfs`.
    pub fn start(driver: &str) -> Self {
        let _daemon = Service::start(
            "docker",
            &format!(
                "Type=notify\nDelegate=yes\nKillMode=process\nExecStart=/usr/sbin/dockerd \
                 --bridge=none --iptables=false --ip-forward=false \
                 --exec-opt native.cgroupdriver={driver}"
            ),
        );
        with_image_archive("docker import - busybox");
        Self { _daemon }
    }

    /// Runs a shell script in a new container. It has the guest's `/usr` and the tests' workloads,
    /// and no network but loopback.
    pub fn run(&self, name: &str, flags: &str, script: impl AsRef<OsStr>) -> Container<'_> {
        let arguments = format!("run --detach --name {name} {flags} {RUN_FLAGS}");
        let id = as_owner(|| words("docker", &arguments).arg(script).ok().trim().to_owned());
        Container { workflow: format!("docker:{name}"), id, daemon: PhantomData }
    }
}

/// A running container, which is removed when this is dropped.
pub struct Container<'a> {
    /// What Tenantry calls it.
    pub workflow: String,
    /// In full, as in its cgroup's name.
    pub id: String,
    daemon: PhantomData<&'a Docker>,
}

impl Container<'_> {
    /// Its first process.
    pub fn pid(&self) -> u32 {
        docker(&format!("inspect --format {{{{.State.Pid}}}} {}", self.id)).parse().expect("a PID")
    }

    /// Its place in the v2 tree.
    pub fn cgroup(&self) -> Cgroup {
        Cgroup::of_process(self.pid())
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        as_owner(|| words("docker", &format!("rm --force {}", self.id)).outcome());
    }
}
