//! What is never throttled, whatever a limit says. Without it an operator could not get in to lift
//! the limit, or the node would be declared dead.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// With the suffixes `.service` and `.socket`.
const UNITS: [&str; 5] = ["ssh", "sshd", "kubelet", "dbus", "dbus-broker"];
const SERVICE_PREFIXES: [&str; 3] = ["ssh@", "sshd@", "tenantry"];

const SSH_SERVERS: [&str; 2] = ["sshd", "dropbear"];
/// The kubelet, and the programs that have it built in.
const KUBELETS: [&str; 8] =
    ["kubelet", "hyperkube", "k3s", "k3s-agent", "k3s-server", "kubelite", "microshift", "rke2"];
/// A kubelet whose container runtime is slow reports its node as not ready.
const RUNTIMES: [&str; 2] = ["containerd", "crio"];

/// A cgroup stays protected for this long without its process, so also through a restart.
const REMEMBER_FOR: Duration = Duration::from_secs(60);

/// These are protected by name, and so even before they run anything.
pub fn is_protected_unit(unit: &str) -> bool {
    match unit.rsplit_once('.') {
        Some(("init", "scope")) => true,
        Some((name, "socket")) => UNITS.contains(&name),
        Some((name, "service")) => {
            UNITS.contains(&name) || SERVICE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        }
        _ => false,
    }
}

/// The name of a process of root's in this cgroup, if that makes it critical.
pub fn critical_name(name: &str, cgroup: &Path) -> Option<&'static str> {
    // Each login has an sshd of its own, which is the user's work.
    let ssh_servers = SSH_SERVERS.iter().filter(|_| !cgroup.starts_with("/user.slice"));
    KUBELETS.iter().chain(ssh_servers).find(|critical| **critical == name).copied()
}

/// The cgroups that are protected for a process in them, with its name and when it was last seen.
#[derive(Clone, Default)]
pub struct CriticalCgroups(BTreeMap<PathBuf, (&'static str, Instant)>);

impl CriticalCgroups {
    pub fn process_in(&self, cgroup: &Path) -> Option<&'static str> {
        self.0.get(cgroup).map(|(name, _)| *name)
    }

    /// Takes the names and cgroups of root's processes, and says whether other cgroups are
    /// protected now. Any user can give a process any name, so theirs prove nothing.
    pub fn update<'a>(
        &mut self,
        of_root: impl Iterator<Item = (&'a str, &'a Path)>,
        now: Instant,
    ) -> bool {
        let before: Vec<_> = self.0.keys().cloned().collect();
        let of_root = Vec::from_iter(of_root);
        let is_node = of_root.iter().any(|(name, _)| KUBELETS.contains(name));
        for (name, cgroup) in of_root {
            let runtime = RUNTIMES.into_iter().find(|runtime| is_node && *runtime == name);
            if let Some(name) = critical_name(name, cgroup).or(runtime) {
                self.0.insert(cgroup.into(), (name, now));
            }
        }
        self.0.retain(|_, (_, seen_at)| now < *seen_at + REMEMBER_FOR);
        !self.0.keys().eq(&before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_protected_for_its_server_but_not_for_a_login_and_not_for_ever() {
        let (mut critical, start) = (CriticalCgroups::default(), Instant::now());
        let [node, login, batch] =
            ["/system.slice/node.service", "/user.slice/user-7.slice/session-1.scope", "/batch"]
                .map(Path::new);
        assert!(critical.update(
            [("k3s-server", node), ("sshd", login), ("sshd-log", batch)].into_iter(),
            start
        ));
        assert_eq!(
            [node, login, batch].map(|path| critical.process_in(path)),
            [Some("k3s-server"), None, None]
        );
        assert!(!critical.update([].into_iter(), start + REMEMBER_FOR / 2));
        assert!(critical.update([].into_iter(), start + REMEMBER_FOR));
    }

    #[test]
    fn a_container_runtime_is_protected_only_beside_a_kubelet() {
        let (mut critical, now) = (CriticalCgroups::default(), Instant::now());
        let [runtime, kubelet] = ["containerd", "kubelet"].map(|name| (name, Path::new(name)));
        assert!(!critical.update([runtime].into_iter(), now));
        assert!(critical.update([runtime, kubelet].into_iter(), now));
        assert_eq!(critical.process_in(runtime.1), Some("containerd"));
    }
}
