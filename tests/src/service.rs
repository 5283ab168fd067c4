//! systemd's services, in a guest.

use rustix::process::Signal;

use crate::{Cgroup, Run, as_owner, rate_over, require_guest, sh, signal, words, write};

/// Runs `systemctl`, and returns its output.
#[track_caller]
pub fn systemctl(arguments: &str) -> String {
    words("systemctl", arguments).ok().trim().into()
}

/// A running service with a unit file.
pub struct Service {
    /// With `.service` at its end.
    pub name: String,
    /// Its place in the v2 tree.
    pub cgroup: Cgroup,
}

impl Service {
    /// Starts one that has these lines under `[Service]`.
    pub fn start(name: &str, settings: &str) -> Self {
        require_guest();
        let name = format!("{name}.service");
        let service = Self { cgroup: Cgroup::at(&format!("/system.slice/{name}")), name };
        service.write_unit_file(settings);
        as_owner(|| systemctl(&format!("start {}", service.name)));
        service
    }

    /// Starts one that takes a whole CPU.
    pub fn spinning(name: &str, settings: &str) -> Self {
        let program = sh("command -v tenantry-workload").ok();
        Self::start(name, &format!("ExecStart={} spin 600\n{settings}", program.trim()))
    }

    /// Replaces the lines under `[Service]`, and reloads nothing.
    pub fn write_unit_file(&self, settings: &str) {
        let unit = format!("[Unit]\nDefaultDependencies=no\n[Service]\n{settings}\n");
        write(format!("/run/systemd/system/{}", self.name), unit);
    }

    /// Stops its processes meanwhile, so that something slow has a guest's one CPU to itself.
    pub fn paused<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let send = |which| self.cgroup.processes().into_iter().for_each(|pid| signal(pid, which));
        send(Signal::STOP);
        let result = meanwhile();
        send(Signal::CONT);
        result
    }

    /// What it takes in the next two seconds.
    pub fn cores(&self) -> f64 {
        rate_over(2.0, || self.cgroup.cpu_seconds())
    }

    /// As `systemctl show` prints it.
    pub fn property(&self, name: &str) -> String {
        systemctl(&format!("show --value --property={name} {}", self.name))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        as_owner(|| words("systemctl", &format!("stop {}", self.name)).outcome());
    }
}
