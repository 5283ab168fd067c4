//! Why a probe did not load or answer.

use std::io;
use std::path::PathBuf;

use crate::layout::{MAX_COUNTER_MAPS, MAX_COUNTER_MAPS_IN_CGROUP};

/// A failure of a probe. The kernel's own reason is the error's source.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel does not describe its own types.
    #[error(
        "cannot read the kernel's type information in /sys/kernel/btf/vmlinux; \
         use a kernel built with CONFIG_DEBUG_INFO_BTF=y"
    )]
    NoBtf(#[source] Box<aya::BtfError>),
    /// The cgroup to watch could not be opened.
    #[error("cannot open the cgroup {}", .0.display())]
    Scope(PathBuf, #[source] io::Error),
    /// The object does not fit this kernel, or its maps were refused.
    #[error("the kernel refused the probe's maps or types")]
    Object(#[source] Box<aya::EbpfError>),
    /// One program was not verified or not attached.
    #[error("the kernel refused the program {0}")]
    Program(&'static str, #[source] Box<aya::programs::ProgramError>),
    /// The object lacks something that the loader expects.
    #[error("the probe's object has no {0}")]
    Missing(&'static str),
    /// One loader was asked for the same probe again.
    #[error("the {0} probe has been loaded already")]
    LoadedTwice(&'static str),
    /// A map could not be read or written.
    #[error("cannot use a BPF map")]
    Map(#[source] Box<aya::maps::MapError>),
    /// An iterator failed while it ran.
    #[error("cannot list the host's tasks")]
    Scan(#[source] io::Error),
    /// A map could not be shared with the kernel.
    #[error("cannot map the probe's {0} into memory")]
    Mmap(&'static str, #[source] io::Error),
    /// The probes could not be given the same map.
    #[error("the probes cannot share the map {0}")]
    Share(&'static str, #[source] io::Error),
    /// The probe of tenants counts in the CPU probe's table.
    #[error("it needs the cpu probe")]
    NoCpuProbe,
    /// Every network bucket is taken.
    #[error("this host already enforces its maximum of {0} network limits")]
    NoFreeBucket(usize),
    /// Every counter map is taken.
    #[error(
        "a host can have {MAX_COUNTER_MAPS} metered daemons, and a cgroup {MAX_COUNTER_MAPS_IN_CGROUP}"
    )]
    NoFreeCounterMap,
    /// One process asked for a second counter map.
    #[error("process {0} is connected already")]
    SecondCounterMap(u32),
}

impl From<aya::maps::MapError> for Error {
    fn from(error: aya::maps::MapError) -> Self {
        Self::Map(Box::new(error))
    }
}
