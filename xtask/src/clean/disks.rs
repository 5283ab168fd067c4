//! Taking down the mounts and loop devices that tests left.
//!
//! They stack in any order: a file system on a loop device on another loop device, on a file in a
//! second file system. So this works in rounds, each of which frees whatever is on top.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::mount::{UnmountFlags, unmount};
use serde::Deserialize;

use super::{RETRY, TIMEOUT, is_leftover, mounts};
use crate::process::Run;

#[derive(Deserialize)]
struct LoopDevice {
    name: PathBuf,
    #[serde(rename = "back-file")]
    backing: Option<PathBuf>,
}

/// Unmounts what is below the test directories in `temp`, and detaches the devices built on them.
pub fn take_down(temp: &Path) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    let found = Leftovers::find(temp)?;
    loop {
        let remains = Leftovers::find(temp)?;
        let names: Vec<_> = remains.paths().map(|path| path.to_string_lossy()).collect();
        if names.is_empty() {
            break;
        }
        ensure!(Instant::now() < deadline, "still in use: {}", names.join(", "));
        remains.try_take_down();
        thread::sleep(RETRY);
    }
    for path in found.paths() {
        println!("Took down {}", path.display());
    }
    Ok(())
}

/// What is left to take down, each list from the bottom up.
struct Leftovers {
    mount_points: Vec<PathBuf>,
    devices: Vec<PathBuf>,
}

impl Leftovers {
    fn find(temp: &Path) -> Result<Self> {
        let everywhere = mounts::all()?.into_iter().map(|mount| mount.target);
        Ok(Self {
            mount_points: everywhere.filter(|place| is_leftover(temp, place)).collect(),
            devices: test_devices(temp, &loop_devices()?),
        })
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.mount_points.iter().chain(&self.devices)
    }

    /// One round. Errors are dropped, because the next round finds whatever is still there.
    fn try_take_down(&self) {
        for place in self.mount_points.iter().rev() {
            let _ = unmount(place, UnmountFlags::NOFOLLOW);
        }
        for device in self.devices.iter().rev() {
            let _ = Command::new("losetup").arg("--detach").arg(device).read();
        }
    }
}

fn loop_devices() -> Result<Vec<LoopDevice>> {
    #[derive(Deserialize)]
    struct Table {
        loopdevices: Vec<LoopDevice>,
    }

    let json =
        Command::new("losetup").args(["--list", "--json", "--output=NAME,BACK-FILE"]).read()?;
    if json.trim().is_empty() {
        return Ok(Vec::new());
    }
    Ok(serde_json::from_str::<Table>(&json).context("cannot parse losetup's output")?.loopdevices)
}

/// The devices that rest on a test's file, each after the device that it rests on.
fn test_devices(temp: &Path, devices: &[LoopDevice]) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> = Vec::new();
    while let Some(next) = devices.iter().find(|device| {
        let rests_on_test = |backing: &PathBuf| {
            is_leftover(temp, backing) || found.iter().any(|disk| is_part_of(backing, disk))
        };
        !found.contains(&device.name) && device.backing.as_ref().is_some_and(rests_on_test)
    }) {
        found.push(next.name.clone());
    }
    found
}

/// Whether `device` is `disk` or one of its partitions.
fn is_part_of(device: &Path, disk: &Path) -> bool {
    let (device, disk) = (device.to_string_lossy(), disk.to_string_lossy());
    device.strip_prefix(&*disk).is_some_and(|rest| rest.is_empty() || rest.starts_with('p'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_of_devices_is_followed_and_its_neighbours_are_not() {
        let devices = [
            ("/dev/loop0", "/dev/loop1p2"),
            ("/dev/loop1", "/tmp/tenantry-test-a/disk"),
            ("/dev/loop2", "/dev/loop10"),
            ("/dev/loop10", "/tmp/other/disk"),
        ]
        .map(|(name, backing)| LoopDevice { name: name.into(), backing: Some(backing.into()) });
        let expected = ["/dev/loop1", "/dev/loop0"].map(PathBuf::from);
        assert_eq!(test_devices(Path::new("/tmp"), &devices), expected);
    }
}
