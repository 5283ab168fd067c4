//! The harness of the end-to-end tests and benchmarks.
//!
//! It makes real cgroups, disks, links and daemons, names them `tenantry-test-*`, and takes each
//! down when it is dropped. It knows the product only as a user does, by its binary. Whatever goes
//! wrong in here is a panic, and so a failed test.

mod browser;
mod cgroup;
mod clients;
mod cluster;
mod contest;
mod daemon;
mod disk;
pub mod experiments;
mod fleet;
mod footprint;
mod hadoop;
mod hosts;
mod jobs;
mod judge;
mod load;
mod metered;
mod network;
mod process;
mod siege;
mod store;

pub use crate::browser::Browser;
pub use crate::cgroup::{Cgroup, Scope, is_hybrid};
pub use crate::clients::{clients, java, python};
pub use crate::cluster::{Agent, Cluster, Up, figure};
pub use crate::contest::{Arena, Contest, jain};
pub use crate::disk::{Disk, DiskTotals};
pub use crate::fleet::{Console, Etcd, Fleet, HOSTS, MASTERS, WORKERS, Write};
pub use crate::footprint::{cpu_seconds_of, descriptors_of, resident_bytes_of};
pub use crate::hadoop::Hadoop;
pub use crate::hosts::TwoHosts;
pub use crate::jobs::{Jobs, Parts, counter, parts_in};
pub use crate::judge::{assert_near, eventually, in_guest, margin, rate_over, within};
pub use crate::load::{Load, Point};
pub use crate::metered::{
    Churn, Comparison, NOBODY, Steady, TwoWriters, compare_four_workflows, json_lines, named,
};
pub use crate::network::{Link, Namespace, Traffic};
pub use crate::process::{Outcome, Process, Run, binary, is_alive, sh, signal, words};
pub use crate::siege::{Fortunes, Siege};
pub use crate::store::{Site, Store};

/// What tests call all that they make. `cargo xtask clean` goes by it.
const PREFIX: &str = "tenantry-test-";

/// A mebibyte.
pub const MIB: f64 = 1_048_576.0;

/// A new name for a cgroup or a namespace.
fn fresh_name() -> String {
    format!("{PREFIX}{:08x}", fastrand::u32(..))
}

/// A temporary folder that every user may look into.
pub fn scratch() -> tempfile::TempDir {
    scratch_in(&std::env::temp_dir())
}

/// Likewise, inside another.
pub fn scratch_in(folder: &std::path::Path) -> tempfile::TempDir {
    use std::os::unix::fs::PermissionsExt;
    let open = std::fs::Permissions::from_mode(0o755);
    tempfile::Builder::new()
        .prefix(PREFIX)
        .permissions(open)
        .tempdir_in(folder)
        .expect("a temporary folder")
}

/// A file's text.
#[track_caller]
pub fn read(file: impl AsRef<std::path::Path>) -> String {
    let file = file.as_ref();
    std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// A number that somebody keeps overwriting. A read can overlap a write, so it takes two that agree.
fn steady_count(file: &std::path::Path) -> f64 {
    let steady = std::iter::repeat_with(|| [read(file), read(file)]).find(|[a, b]| a == b);
    steady.and_then(|[count, _]| count.trim().parse().ok()).expect("a count")
}

/// Writes a file.
#[track_caller]
pub fn write(file: impl AsRef<std::path::Path>, contents: impl AsRef<[u8]>) {
    let file = file.as_ref();
    std::fs::write(file, contents).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
}

/// The number that follows the word `key` in one of the kernel's files.
#[track_caller]
pub fn number_after(text: &str, key: &str) -> f64 {
    let number = text.split_whitespace().skip_while(|word| *word != key).nth(1);
    number.and_then(|number| number.parse().ok()).unwrap_or_else(|| panic!("no {key} in {text}"))
}
