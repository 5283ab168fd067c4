//! Arrays that the kernel and this process both read and write.
#![allow(unsafe_code, reason = "this memory is shared with the kernel")]

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::AtomicU64;

use aya::maps::Map;
use memmap2::{MmapOptions, MmapRaw};

use crate::Error;
use crate::layout::{Flow, Key, NamespaceState, TenantFlow, TenantKey};
use crate::loader::Loaded;

// SAFETY: `Key` derives `bytemuck::Pod`, which proves the same: no padding, any bits are valid.
unsafe impl aya::Pod for Key {}
// SAFETY: as for `Key`.
unsafe impl aya::Pod for Flow {}
// SAFETY: as for `Key`.
unsafe impl aya::Pod for NamespaceState {}
// SAFETY: as for `Key`.
unsafe impl aya::Pod for TenantFlow {}
// SAFETY: as for `Key`.
unsafe impl aya::Pod for TenantKey {}

/// Makes the programs that would use `own` use `common`, which has the same definition. They name
/// a map by its descriptor until they are loaded. aya shares only pinned maps, and those would
/// outlive the agent.
pub(crate) fn share_map(common: &Map, own: &Map) -> io::Result<()> {
    let (from, to) = (descriptor(common)?, descriptor(own)?);
    // SAFETY: both descriptors are open. `to` stays open and stays a map of the same kind, so its
    // owner finds nothing changed.
    let outcome = unsafe { libc::dup3(from, to, libc::O_CLOEXEC) };
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn descriptor(map: &Map) -> io::Result<RawFd> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::Queue(data)
        | Map::RingBuf(data)
        | Map::SkStorage(data)
        | Map::Unsupported(data) => Ok(data.fd().as_fd().as_raw_fd()),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// A mapped BPF array of `T`, a struct of 64-bit words. The probes change it at any time, so it
/// is only ever seen as atomics.
pub(crate) struct SharedArray<T> {
    memory: MmapRaw,
    element: PhantomData<T>,
}

impl<T: bytemuck::Pod> SharedArray<T> {
    pub(crate) fn open(object: &Loaded, name: &'static str) -> Result<Self, Error> {
        let Map::Array(map) = object.raw_map(name)? else { return Err(Error::Missing(name)) };
        let memory = MmapOptions::new()
            .len(map.info()?.max_entries() as usize * size_of::<T>())
            .map_raw(map.fd().as_fd().as_raw_fd())
            .map_err(|error| Error::Mmap(name, error))?;
        Ok(Self { memory, element: PhantomData })
    }

    pub(crate) fn len(&self) -> usize {
        self.memory.len() / size_of::<T>()
    }

    /// The words of the element at `index`.
    pub(crate) fn words(&self, index: usize) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, initialised, at least this long and alive as long
        // as `self`. The kernel reads and writes it in whole words, and so do we.
        let all: &[AtomicU64] = unsafe {
            std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8)
        };
        let width = size_of::<T>() / 8;
        &all[index * width..][..width]
    }

    /// One word of the element at `index`, by its `offset_of!`.
    pub(crate) fn field(&self, index: usize, offset: usize) -> &AtomicU64 {
        &self.words(index)[offset / 8]
    }
}
