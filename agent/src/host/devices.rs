//! Block devices, by name, by number and by what is stored on them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use procfs::process::MountInfo;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, major, minor, statx};
use tenantry_model::Label;
use tenantry_probes::DeviceNumber;

use super::entries;
use super::mounts::mount_table;

/// As in the kernel.
const MAX_OVERLAY_DEPTH: usize = 2;

/// I/O through a stack of devices passes a throttle at each layer, so each layer is given the
/// whole of a limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// Backed by a file on another device.
    Loop,
    Ordinary,
    /// Holds up another device, such as a logical volume or an array. Each is a layer by itself,
    /// since mirrors carry the same bytes.
    Lower(Label),
}

/// A whole device.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub name: Label,
    pub number: DeviceNumber,
    pub layer: Layer,
}

/// The devices that have a medium.
pub fn list() -> Vec<Device> {
    entries("/sys/block").filter_map(|dir| describe(&dir)).collect()
}

fn describe(dir: &Path) -> Option<Device> {
    fs::read_to_string(dir.join("size")).ok().filter(|sectors| sectors.trim() != "0")?;
    let is_held = |part: PathBuf| entries(part.join("holders")).next().is_some();
    let mut parts = entries(dir).chain([dir.into()]);
    let layer = match dir.join("loop").exists() {
        _ if parts.any(is_held) => Layer::Lower(label_of(dir)?),
        true => Layer::Loop,
        false => Layer::Ordinary,
    };
    Some(Device { name: label_of(dir)?, number: number_in(dir)?, layer })
}

fn label_of(dir: &Path) -> Option<Label> {
    dir.file_name()?.to_str()?.parse().ok()
}

/// The name of the whole device that has this number, or a partition with it.
pub fn name_of(number: DeviceNumber) -> Option<Label> {
    let dir = fs::canonicalize(format!("/sys/dev/block/{number}")).ok()?;
    label_of(if dir.join("partition").exists() { dir.parent()? } else { &dir })
}

/// The number of a whole device.
pub fn number_of(name: &Label) -> Option<DeviceNumber> {
    number_in(format!("/sys/block/{name}").as_ref())
}

fn number_in(dir: &Path) -> Option<DeviceNumber> {
    DeviceNumber::parse(fs::read_to_string(dir.join("dev")).ok()?.trim())
}

/// The whole device that stores `path`, or that `path` is a node of. In a stack such as LVM or
/// dm-crypt that is the top one, so a limit on it leaves the disk's other volumes alone.
pub fn device_under(path: &Path) -> anyhow::Result<Label> {
    let mounts = mount_table()?;
    let mut place = path.to_owned();
    for _ in 0..=MAX_OVERLAY_DEPTH {
        let file = statx(CWD, &place, AtFlags::empty(), StatxFlags::TYPE | StatxFlags::MNT_ID)
            .with_context(|| format!("cannot find {place:?}"))?;
        if FileType::from_raw_mode(file.stx_mode.into()) == FileType::BlockDevice {
            let number = DeviceNumber::new(file.stx_rdev_major, file.stx_rdev_minor);
            return name_of(number).with_context(|| format!("there is no device {number}"));
        }
        let mount = mounts.iter().find(|mount| u64::try_from(mount.mnt_id) == Ok(file.stx_mnt_id));
        match mount.map(|mount| (mount, mount.fs_type.as_str())) {
            Some((mount, "overlay")) => {
                place = top_layer(mount).with_context(|| {
                    format!("cannot find the layers of the overlay at {path:?}; use --device")
                })?;
            }
            Some((mount, "btrfs")) => return device_of_btrfs(path, mount),
            other => {
                let number = DeviceNumber::new(file.stx_dev_major, file.stx_dev_minor);
                let why = || why_no_device(other.map(|(_, kind)| kind));
                return name_of(number).with_context(|| format!("{path:?} is {}", why()));
            }
        }
    }
    bail!("the overlay at {path:?} hides its own layers; use --device")
}

/// The folder that an overlay writes to, or reads from first if it is read-only.
fn top_layer(overlay: &MountInfo) -> Option<PathBuf> {
    let option = |name| overlay.super_options.get(name)?.as_deref();
    let layer = option("upperdir").or_else(|| option("lowerdir")?.split(':').next())?;
    Some(unescape(layer)).filter(|layer| layer.is_absolute())
}

/// The kernel writes a space, a comma and the like in a mount's options as `\040`.
fn unescape(option: &str) -> PathBuf {
    let mut pieces = option.split('\\');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok()) {
            Some(code) => text.extend([code.into()].into_iter().chain(piece[3..].chars())),
            None => text += piece,
        }
    }
    text.into()
}

/// Btrfs makes up a device number for each subvolume, but its mount names one of its devices.
fn device_of_btrfs(path: &Path, mount: &MountInfo) -> anyhow::Result<Label> {
    let source = unescape(mount.mount_source.as_deref().unwrap_or_default());
    let node = source.metadata().with_context(|| {
        format!("cannot find {source:?}, which has the btrfs at {path:?}; use --device")
    })?;
    let named = DeviceNumber::new(major(node.rdev()), minor(node.rdev()));
    let members_of = |file_system: PathBuf| -> Vec<_> {
        entries(file_system.join("devices")).filter_map(|link| number_in(&link)).collect()
    };
    let members = entries("/sys/fs/btrfs").map(members_of).find(|all| all.contains(&named));
    let devices: BTreeSet<_> = members.into_iter().flatten().filter_map(name_of).collect();
    ensure!(
        devices.len() <= 1,
        "{path:?} is on a btrfs that spans {}, and a limit covers one device or all; leave out \
         --path to share one rate among all devices, or give each its own with --device",
        Vec::from_iter(devices.iter().map(Label::to_string)).join(", ")
    );
    name_of(named).with_context(|| format!("{source:?} is not a block device; use --device"))
}

fn why_no_device(file_system: Option<&str>) -> String {
    match file_system {
        Some(kind @ ("tmpfs" | "ramfs" | "devtmpfs")) => {
            format!("on {kind}, which keeps its files in memory; name a folder on a disk")
        }
        Some(kind @ ("nfs" | "nfs4" | "cifs" | "smb3" | "ceph" | "9p")) => {
            format!("on {kind}, a network file system, whose I/O passes no disk of this host")
        }
        Some("zfs") => "on ZFS, which does its I/O in threads of its own, where the kernel's disk \
                        limits cannot hold a workflow"
            .into(),
        Some(kind) => format!("on {kind}, which has no block device; name a folder on a disk"),
        None => "not on a block device; name a folder on a local disk, or use --device".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn top_of(options: &str) -> Option<PathBuf> {
        let line = format!("40 25 0:50 / /merged rw - overlay overlay rw,{options}");
        top_layer(&MountInfo::from_line(&line).unwrap())
    }

    #[test]
    fn an_overlay_is_stored_where_its_top_layer_is() {
        let writable = top_of(r"lowerdir=/a:/b,upperdir=/my\040files\054too,workdir=/w");
        assert_eq!(writable.unwrap(), Path::new("/my files,too"));
        assert_eq!(top_of("lowerdir=/a:/b").unwrap(), Path::new("/a"));
        assert_eq!(top_of("lowerdir=a,upperdir=b,workdir=c"), None);
    }

    #[test]
    fn a_file_system_without_a_device_is_refused_with_the_cause() {
        let error = device_under("/proc/self".as_ref()).unwrap_err().to_string();
        assert!(error.starts_with(r#""/proc/self" is on proc, which has no block"#), "{error}");
        assert!(why_no_device(Some("zfs")).contains("threads of its own"));
        assert!(why_no_device(Some("nfs4")).contains("network file system"));
    }
}
