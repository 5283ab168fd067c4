//! Logical volumes and encrypted ones. They need the device-mapper, and so a guest.

use crate::{Disk, FileSystem, Run, fresh_name, require_guest, sh, words};

/// Guests have no udev, so LVM has to make the device nodes.
const WITHOUT_UDEV: &str = "--config 'activation { udev_sync = 0 udev_rules = 0 }'";

/// An LVM volume group on one disk of 1 GiB.
pub struct VolumeGroup {
    name: String,
    /// The physical volume.
    pub disk: Disk,
}

impl VolumeGroup {
    /// Makes one.
    pub fn make() -> Self {
        require_guest();
        let group = Self { name: fresh_name(), disk: Disk::blank(1024) };
        words("vgcreate", &format!("{} {}", group.name, group.disk.node())).ok();
        group
    }

    /// Makes and mounts a logical volume of 320 MiB, which the group must outlive.
    pub fn volume(&self, name: &str, file_system: FileSystem) -> Disk {
        let (group, path) = (&self.name, format!("{}/{name}", self.name));
        sh(format!("lvcreate {WITHOUT_UDEV} --yes --size 320M --name {name} {group}")).ok();
        let remove = format!("lvremove {WITHOUT_UDEV} --force {path}");
        Disk::mapped(&format!("/dev/{path}"), remove).formatted(file_system)
    }
}

impl Disk {
    /// Makes and mounts a dm-crypt volume on a [blank](Self::blank) disk, which must outlive it.
    pub fn encrypted(lower: &Self, file_system: FileSystem) -> Self {
        require_guest();
        let name = fresh_name();
        let key = "--cipher aes-xts-plain64 --key-size 256 --key-file /dev/urandom";
        sh(format!("cryptsetup open --type plain {key} {} {name}", lower.node())).ok();
        let close = format!("cryptsetup close --deferred {name}");
        Self::mapped(&format!("/dev/mapper/{name}"), close).formatted(file_system)
    }
}
