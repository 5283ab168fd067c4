//! The probe that announces cgroups, `bpf/cgroups.c`.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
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
    /// This cgroup and those below it now have a process, or none any more.
    Populated(u64, bool),
    /// A process was moved, in any hierarchy. It may be outside the scope.
    Entered {
        /// The v2 cgroup that it is in now.
        id: u64,
        /// Its ID.
        process: u32,
    },
    /// Changes came faster than they were read, and some are missing.
    Lost,
}

/// Reports v2 cgroups as they are made, entered and removed. Its descriptor is readable while there
/// is an event.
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
            ("cgroup_populated", Hook::Tracepoint("cgroup_notify_populated")),
            ("cgroup_entered", Hook::Tracepoint("cgroup_attach_task")),
        ])?;
        Ok(Self { events, lost, _attached })
    }

    /// The oldest change that has not been read.
    pub fn next_event(&mut self) -> Option<CgroupEvent> {
        let Some(record) = self.events.next() else {
            return (self.lost.field(0, 0).swap(0, Relaxed) > 0).then_some(CgroupEvent::Lost);
        };
        let (event, name) = record.split_at(size_of::<layout::CgroupEvent>());
        let layout::CgroupEvent { kind, id, detail } = bytemuck::pod_read_unaligned(event);
        let name = OsStr::from_bytes(name.split(|byte| *byte == 0).next().unwrap_or_default());
        Some(match kind {
            layout::CGROUP_CREATED => {
                CgroupEvent::Created { id, parent: detail, name: name.into() }
            }
            layout::CGROUP_POPULATED => CgroupEvent::Populated(id, detail != 0),
            layout::CGROUP_ENTERED => CgroupEvent::Entered { id, process: detail as u32 },
            _ => CgroupEvent::Removed(id),
        })
    }
}

impl AsFd for CgroupProbe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
