//! Cgroups of the v2 tree, and the kernel's own figures for them.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{eventually, fresh_name, number_after, read, require_guest, sh, write};

/// Where the first hierarchy of this type, with this option, is mounted.
fn mount_point(kind: &str, option: &str) -> Option<PathBuf> {
    read("/proc/self/mounts").lines().find_map(|line| {
        let [_, place, found, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        (found == kind && options.split(',').any(|own| own == option)).then(|| place.into())
    })
}

/// Whether the CPU and disk controllers are on cgroup v1.
pub fn is_hybrid() -> bool {
    mount_point("cgroup", "cpu").is_some()
}

/// The CPU time of all tasks. The v2 root has it only to the tick, so v1's count is preferred.
pub fn machine_cpu_seconds() -> f64 {
    match mount_point("cgroup", "cpuacct") {
        Some(root) => {
            read(root.join("cpuacct.usage")).trim().parse::<f64>().expect("a count") / 1e9
        }
        None => Cgroup::at("/").cpu_seconds(),
    }
}

/// A place in the v2 tree.
#[derive(Clone)]
pub struct Cgroup {
    /// From the root of the tree, as in `/proc/PID/cgroup`.
    pub path: String,
    /// In the file system.
    pub dir: PathBuf,
}

impl Cgroup {
    /// A cgroup that somebody else makes.
    pub fn at(path: &str) -> Self {
        let root = mount_point("cgroup2", "rw").expect("a cgroup2 mount");
        Self { path: path.into(), dir: root.join(path.trim_start_matches('/')) }
    }

    /// The one that a process is in.
    pub fn of_process(pid: u32) -> Self {
        let cgroups = read(format!("/proc/{pid}/cgroup"));
        Self::at(cgroups.lines().find_map(|line| line.strip_prefix("0::")).expect("a v2 cgroup"))
    }

    /// Makes a cgroup below this one, with all that lie between.
    pub fn child(&self, name: &str) -> Self {
        let child = Self { path: format!("{}/{name}", self.path), dir: self.dir.join(name) };
        fs::create_dir_all(&child.dir).expect("root's right to make a cgroup");
        child
    }

    /// A shell script that runs in here.
    pub fn sh(&self, script: impl AsRef<str>) -> Command {
        let mut command = sh(format!("echo $$ > \"$0\"; {}", script.as_ref()));
        command.arg(self.dir.join("cgroup.procs"));
        command
    }

    /// What to put before a command in a script to run it in here.
    pub fn enter(&self) -> String {
        enter(&self.dir)
    }

    /// The CPU time in `cpu.stat`.
    pub fn cpu_seconds(&self) -> f64 {
        number_after(&read(self.dir.join("cpu.stat")), "usage_usec") / 1e6
    }

    /// Gives its children the memory controller, which only a guest allows.
    pub fn account_memory(&self) {
        require_guest();
        self.enable_controller("memory");
    }

    /// Gives its children a controller of cgroup v2.
    pub fn enable_controller(&self, name: &str) {
        let dirs = self.dir.ancestors().take_while(|dir| dir.join("cgroup.procs").exists());
        for dir in Vec::from_iter(dirs).into_iter().rev() {
            write(dir.join("cgroup.subtree_control"), format!("+{name}"));
        }
    }

    /// One figure of `memory.stat`.
    pub fn memory_stat(&self, key: &str) -> f64 {
        number_after(&read(self.dir.join("memory.stat")), key)
    }

    /// The bytes in one of its files, such as `memory.high`. `max` is infinite.
    pub fn bytes(&self, file: &str) -> f64 {
        read(self.dir.join(file)).trim().parse().unwrap_or(f64::INFINITY)
    }

    /// Writes a size to such a file, as its owner.
    pub fn set_mib(&self, file: &str, mib: u64) {
        write(self.dir.join(file), (mib << 20).to_string());
    }

    /// The processes directly in it.
    pub fn processes(&self) -> Vec<u32> {
        read(self.dir.join("cgroup.procs")).lines().flat_map(str::parse).collect()
    }

    /// The folders of all cgroups below it, parents first.
    pub fn descendants(&self) -> Vec<PathBuf> {
        below(&self.dir)
    }

    /// Kills all that is in it or below, and waits until that is gone.
    pub fn kill(&self) {
        write(self.dir.join("cgroup.kill"), "1");
        let events = self.dir.join("cgroup.events");
        eventually("the cgroup is empty", || number_after(&read(&events), "populated") == 0.0);
    }

    /// Its CPU quota in cores, from whichever hierarchy has the controller.
    pub fn cpu_quota(&self) -> Option<f64> {
        let files = match mount_point("cgroup", "cpu").map(|root| root.join(&self.path[1..])) {
            Some(dir) => vec![dir.join("cpu.cfs_quota_us"), dir.join("cpu.cfs_period_us")],
            None => vec![self.dir.join("cpu.max")],
        };
        let text: String = files.iter().flat_map(fs::read_to_string).collect();
        let mut numbers = text.split_whitespace().map(|word| word.parse::<u32>().ok());
        Some(f64::from(numbers.next()??) / f64::from(numbers.next()??))
    }

    /// The cgroup at the same path in a v1 hierarchy, as a container runtime would make it.
    pub fn v1_dir(&self, controller: &str) -> PathBuf {
        let v1_dir = mount_point("cgroup", controller).expect("a v1 mount").join(&self.path[1..]);
        fs::create_dir_all(&v1_dir).expect("root's right to make a cgroup");
        v1_dir
    }
}

pub fn enter(dir: &Path) -> String {
    format!("sh -c 'echo $$ > \"$0\"; exec \"$@\"' {}/cgroup.procs", dir.display())
}

pub fn below(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| [child.path()].into_iter().chain(below(&child.path()))).collect()
}

/// A test's own subtree. Dropping it kills all that is inside.
pub struct Scope(Cgroup);

impl Scope {
    /// Makes one, right below the root.
    pub fn make() -> Self {
        Self(Cgroup::at("").child(&fresh_name()))
    }
}

impl Deref for Scope {
    type Target = Cgroup;

    fn deref(&self) -> &Cgroup {
        &self.0
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        self.kill();
        let v1_dir = mount_point("cgroup", "cpu").map(|root| root.join(&self.path[1..]));
        for top in v1_dir.iter().chain([&self.dir]) {
            for dir in below(top).iter().rev().chain([top]) {
                fs::remove_dir(dir).ok();
            }
        }
    }
}
