//! The probe that announces cgroups, `bpf/cgroups.c`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::Relaxed;

use aya::maps::{MapData, RingBuf};

use crate::loader::{Attached, Hook};
use crate::shared::SharedArray;
use crate::{Error, Loader, Object, layout};

/// A change in the watched tree.
#[derive(Debug)]
pub enum CgroupEvent {
    /// A cgroup was made.
    Created {
        /// Its ID.
        id: u64,
        /// Its parent's ID.
        parent: u64,
        /// The name of its directory.
        name: OsString,
    },
    /// The cgroup with this ID was removed.
    Removed(u64),
    /// Changes came faster than they were read, and some are missing.
    Lost,
}

/// Reports v2 cgroups as they are made and removed.
pub struct CgroupProbe {
    events: RingBuf<MapData>,
    lost: SharedArray<u64>,
    _attached: Attached,
}

impl CgroupProbe {
    /// Starts watching.
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let mut object = loader.load(Object::CGROUPS)?;
        let events = object.map("events")?;
        let lost = SharedArray::open(&object, "lost")?;
        let _attached = object.attach(&[
            ("cgroup_removed", Hook::Tracepoint("cgroup_rmdir")),
            ("cgroup_created", Hook::Tracepoint("cgroup_mkdir")),
        ])?;
        Ok(Self { events, lost, _attached })
    }

    /// The oldest change that has not been read.
    pub fn next_event(&mut self) -> Option<CgroupEvent> {
        let Some(record) = self.events.next() else {
            return (self.lost.field(0, 0).swap(0, Relaxed) > 0).then_some(CgroupEvent::Lost);
        };
        let event: layout::CgroupEvent = bytemuck::pod_read_unaligned(&record);
        if event.kind != layout::CGROUP_CREATED {
            return Some(CgroupEvent::Removed(event.id));
        }
        let name = event.name.split(|byte| *byte == 0).next().unwrap_or_default();
        let name = OsStr::from_bytes(name).to_owned();
        Some(CgroupEvent::Created { id: event.id, parent: event.parent, name })
    }
}
