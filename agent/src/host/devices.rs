//! Block devices, by name, by number and by what is stored on them.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use procfs::process::Process;
use rustix::fs::{major, minor};
use tenantry_model::Label;
use tenantry_probes::DeviceNumber;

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
#[derive(Clone, Debug)]
pub struct Device {
    pub name: Label,
    /// As in cgroup files: `8:16`.
    pub number: String,
    pub layer: Layer,
}

/// The devices that have a medium.
pub fn list() -> Vec<Device> {
    let entries = fs::read_dir("/sys/block").into_iter().flatten().flatten();
    entries.filter_map(|entry| describe(&entry.path())).collect()
}

fn describe(dir: &Path) -> Option<Device> {
    let attribute = |name| Some(fs::read_to_string(dir.join(name)).ok()?.trim().to_owned());
    attribute("size").filter(|sectors| sectors != "0")?;
    let is_held = |part: PathBuf| {
        fs::read_dir(part.join("holders")).is_ok_and(|mut holders| holders.next().is_some())
    };
    let mut parts = fs::read_dir(dir).ok()?.flatten().map(|entry| entry.path()).chain([dir.into()]);
    let layer = match dir.join("loop").exists() {
        _ if parts.any(is_held) => Layer::Lower(label_of(dir)?),
        true => Layer::Loop,
        false => Layer::Ordinary,
    };
    Some(Device { name: label_of(dir)?, number: attribute("dev")?, layer })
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
    let number = fs::read_to_string(format!("/sys/block/{name}/dev")).ok()?;
    let (major, minor) = number.trim().split_once(':')?;
    Some(DeviceNumber { major: major.parse().ok()?, minor: minor.parse().ok()? })
}

/// The whole device that stores `path`, or that `path` is a node of.
pub fn device_under(path: &Path) -> anyhow::Result<Label> {
    let path = path.canonicalize().with_context(|| format!("cannot find {path:?}"))?;
    let directly = |path: &Path| {
        let file = path.metadata().ok()?;
        let number = if file.file_type().is_block_device() { file.rdev() } else { file.dev() };
        name_of(DeviceNumber { major: major(number), minor: minor(number) })
    };
    // Btrfs makes up a device number for each subvolume, but its mount names the real device.
    let by_mount = || {
        let mounts = Process::myself().ok()?.mountinfo().ok()?.into_iter();
        let above = mounts.filter(|mount| path.starts_with(&mount.mount_point));
        let source = above.max_by_key(|mount| mount.mount_point.as_os_str().len())?.mount_source?;
        source.starts_with("/dev/").then(|| directly(source.as_ref()))?
    };
    directly(&path).or_else(by_mount).with_context(|| {
        format!("{path:?} is not on a block device; name a folder on a local disk, or use --device")
    })
}
