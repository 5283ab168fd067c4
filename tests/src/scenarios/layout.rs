//! The cgroups of a scenario, as the usual managers would lay them out.

use crate::cgroup::enter;
use crate::{Cgroup, is_hybrid, write};

/// Where the server and the hogs are in the cgroup tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Side by side with no CPU controller, so that threads compete one by one.
    Flat,
    /// Side by side, each with the same weight.
    Siblings,
    /// Each group of hogs is one workflow, with a child for each hog.
    Jobs,
    /// Services in `system.slice`, and hogs in `batch.slice`.
    Slices,
    /// A burstable pod, and best-effort pods.
    Pods,
}

/// One cgroup.
pub struct Placement {
    pub cgroup: Cgroup,
    /// The top-level workflow that it is charged to.
    pub workflow: String,
    /// What to put before a command, for it to be in the CPU controller's cgroup too.
    launcher: String,
}

impl Layout {
    /// Every one.
    pub const ALL: [Self; 5] = [Self::Flat, Self::Siblings, Self::Jobs, Self::Slices, Self::Pods];

    /// Makes the cgroup of a part of the server.
    pub(super) fn server(self, scope: &Cgroup, name: &str) -> Placement {
        match self {
            Self::Slices => self.make(scope, &format!("system.slice/{name}.service")),
            Self::Pods => self.make(scope, &format!("kubepods/burstable/{}", pod(name))),
            _ => self.make(scope, name),
        }
    }

    /// Makes that of one hog of a group.
    pub(super) fn hog(self, scope: &Cgroup, group: &str, number: u32) -> Placement {
        let name = format!("{group}{number}");
        match self {
            Self::Jobs => self.make(scope, &format!("{group}/{number}")),
            Self::Slices => self.make(scope, &format!("batch.slice/{name}.service")),
            Self::Pods => self.make(scope, &format!("kubepods/besteffort/{}", pod(&name))),
            _ => self.make(scope, &name),
        }
    }

    fn make(self, scope: &Cgroup, path: &str) -> Placement {
        let (cgroup, last) = (scope.child(path), path.rsplit('/').next().unwrap_or(path));
        let workflow = match self {
            Self::Slices => last.to_owned(),
            Self::Pods => format!("k8s:{}", &last["pod".len()..][..12]),
            _ => path.split('/').next().unwrap_or(path).to_owned(),
        };
        let launcher = match self {
            Self::Flat => String::new(),
            _ if is_hybrid() => enter(&cgroup.v1_dir("cpu")),
            _ => {
                let above =
                    cgroup.dir.ancestors().skip(1).filter(|dir| dir.starts_with(&scope.dir));
                let above: Vec<_> = above.collect();
                above
                    .iter()
                    .rev()
                    .for_each(|dir| write(dir.join("cgroup.subtree_control"), "+cpu"));
                String::new()
            }
        };
        Placement { cgroup, workflow, launcher }
    }
}

impl Placement {
    /// A command that runs in here, on this CPU.
    pub fn command(&self, cpu: u32, command: &str) -> std::process::Command {
        self.cgroup.sh(format!("exec {} taskset -c {cpu} {command}", self.launcher))
    }
}

/// A pod's cgroup, with a UID that is made from the name.
fn pod(name: &str) -> String {
    let number =
        name.bytes().fold(0u32, |sum, byte| sum.wrapping_mul(131).wrapping_add(byte.into()));
    format!("pod{number:08x}-0000-4000-8000-000000000000")
}
