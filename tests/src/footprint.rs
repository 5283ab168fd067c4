//! What a process holds of the machine, from `/proc`.

use std::collections::BTreeMap;
use std::fs;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::{number_after, read};

/// The CPU time of all its threads, ended ones too.
pub fn cpu_seconds_of(process: u32) -> f64 {
    let time = clock_getcpuclockid(Pid::from_raw(process.cast_signed())).and_then(|it| it.now());
    std::time::Duration::from(time.expect("a process")).as_secs_f64()
}

/// Its resident memory.
pub fn resident_bytes_of(process: u32) -> f64 {
    number_after(&read(format!("/proc/{process}/status")), "VmRSS:") * 1024.0
}

/// The fdinfo of each of its file descriptors.
pub fn fdinfos_of(process: u32) -> impl Iterator<Item = String> {
    let files = fs::read_dir(format!("/proc/{process}/fdinfo")).expect("a process");
    files.flatten().flat_map(|file| fs::read_to_string(file.path()))
}

/// For each object that it holds open and that has an `id`, the figure `field` of its fdinfo.
pub fn descriptors_of(process: u32, id: &str, field: &str) -> BTreeMap<u32, f64> {
    let infos = fdinfos_of(process).filter(|info| info.contains(id));
    infos.map(|info| (number_after(&info, id) as u32, number_after(&info, field))).collect()
}
