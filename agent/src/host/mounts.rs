//! Where the cgroup hierarchies are mounted.
//!
//! A cgroup's *path* starts at the root of its hierarchy, as in `/proc/PID/cgroup`. Its *dir* is
//! where that is in the file system.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use procfs::process::{MountInfo, Process};

#[derive(Clone, Debug, Default)]
pub struct Hierarchy(PathBuf);

impl Hierarchy {
    pub fn at(mount_point: PathBuf) -> Self {
        Self(mount_point)
    }

    pub fn dir(&self, path: &Path) -> PathBuf {
        self.0
            .components()
            .chain(path.components().filter(|part| *part != Component::RootDir))
            .collect()
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The path of a cgroup, from the path or the dir that somebody typed.
    pub fn path_of(&self, typed: &Path) -> PathBuf {
        Path::new("/").join(typed.strip_prefix(&self.0).unwrap_or(typed))
    }

    /// As [`Self::path_of`], for a cgroup that must exist.
    pub fn resolve(&self, typed: &Path) -> anyhow::Result<PathBuf> {
        let path = self.path_of(typed);
        let is_plain = path.components().all(|part| part != Component::ParentDir);
        ensure!(
            is_plain && self.dir(&path).is_dir(),
            "there is no cgroup {typed:?} in {}",
            self.0.display()
        );
        Ok(path.components().collect())
    }
}

/// The v2 tree, and the v1 hierarchies that take controllers from it on a hybrid host.
#[derive(Clone, Debug, Default)]
pub struct Mounts {
    pub unified: Hierarchy,
    pub cpu: Option<Hierarchy>,
    pub blkio: Option<Hierarchy>,
    pub memory: Option<Hierarchy>,
    /// Every v1 hierarchy, also those above.
    pub v1: Vec<Hierarchy>,
}

impl Mounts {
    pub fn find() -> anyhow::Result<Self> {
        Self::among(&mount_table()?)
    }

    fn among(table: &[MountInfo]) -> anyhow::Result<Self> {
        let whole = |kind: &'static str| {
            table.iter().filter(move |mount| mount.fs_type == kind && mount.root == "/")
        };
        let hierarchy = |mount: &MountInfo| Hierarchy::at(mount.mount_point.clone());
        let v1_with = |controller: &str| {
            whole("cgroup")
                .find(|mount| mount.super_options.contains_key(controller))
                .map(hierarchy)
        };
        Ok(Self {
            unified: whole("cgroup2").next().map(hierarchy).context(
                "cgroup2 is not mounted; boot with systemd.unified_cgroup_hierarchy=1, or mount it \
                 with `mount -t cgroup2 none DIR`",
            )?,
            cpu: v1_with("cpu"),
            blkio: v1_with("blkio"),
            memory: v1_with("memory"),
            v1: whole("cgroup").map(hierarchy).collect(),
        })
    }
}

pub fn mount_table() -> anyhow::Result<Vec<MountInfo>> {
    let table = Process::myself().and_then(|myself| myself.mountinfo());
    Ok(table.context("cannot read the mounts in /proc/self/mountinfo")?.0)
}

/// Where a ZFS file system is mounted, if any is. Its own threads issue all of its I/O.
pub fn zfs_mount() -> Option<PathBuf> {
    // Some hosts have thousands of mounts, so the table is read only where it can have one.
    Path::new("/sys/module/zfs").exists().then_some(())?;
    first_zfs(mount_table().ok()?)
}

fn first_zfs(table: Vec<MountInfo>) -> Option<PathBuf> {
    table.into_iter().find(|mount| mount.fs_type == "zfs").map(|mount| mount.mount_point)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mounts(lines: &[&str]) -> anyhow::Result<Mounts> {
        Mounts::among(
            &lines.iter().map(|line| MountInfo::from_line(line).unwrap()).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn controllers_are_found_wherever_they_are_mounted_but_only_whole() {
        let found = mounts(&[
            "30 25 0:26 / /cg/two rw - cgroup2 cgroup2 rw",
            "31 25 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset",
            "32 25 0:28 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct",
            "33 25 0:29 /docker/a /cg/blkio rw - cgroup cgroup rw,blkio",
        ])
        .unwrap();
        assert_eq!(found.unified.dir("/a/b".as_ref()), Path::new("/cg/two/a/b"));
        assert_eq!(found.cpu.unwrap().root(), Path::new("/cg/cpu,cpuacct"));
        assert!(found.blkio.is_none());
        assert_eq!(found.v1.len(), 2);
        assert!(mounts(&[]).unwrap_err().to_string().starts_with("cgroup2 is not mounted"));
    }

    #[test]
    fn zfs_is_found_by_its_type() {
        let lines =
            ["30 1 8:1 / / rw - ext4 /dev/sda1 rw", "31 30 0:52 / /tank rw - zfs tank rw,xattr"];
        let table = lines.map(|line| MountInfo::from_line(line).unwrap());
        assert_eq!(first_zfs(table.to_vec()), Some("/tank".into()));
        assert_eq!(first_zfs(table[..1].to_vec()), None);
    }

    #[test]
    fn a_typed_cgroup_is_a_path_or_a_dir_and_cannot_leave_the_tree() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("a")).unwrap();
        let tree = Hierarchy::at(root.path().into());
        for typed in ["a".into(), "/a/".into(), root.path().join("a")] {
            assert_eq!(tree.resolve(&typed).unwrap().as_os_str(), "/a");
        }
        assert!(tree.resolve("/a/../..".as_ref()).is_err());
        assert!(tree.resolve("/b".as_ref()).is_err());
    }

    #[test]
    fn a_cgroup_that_is_gone_has_one_path_however_it_is_typed() {
        let tree = Hierarchy::at("/cg/two".into());
        for typed in ["gone", "/gone", "/cg/two/gone"] {
            assert_eq!(tree.path_of(typed.as_ref()), Path::new("/gone"));
        }
    }
}
