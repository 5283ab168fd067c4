//! Reads the counters of `bpf/table.h`, and recycles their slots.
//!
//! A reading swaps each count for zero, and the probes add atomically. So an event that comes while
//! its slot is being given back is late, but not lost.

use std::mem::{self, offset_of};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use aya::maps::{HashMap, MapData, Queue};

use crate::layout::*;
use crate::loader::Loaded;
use crate::shared::SharedArray;
use crate::{Error, TenantId};

/// Whom the kernel charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// A v2 cgroup, by its ID, which is the inode number of its directory.
    Cgroup(u64),
    /// A tenant of the server in a v2 cgroup.
    Tenant(u64, TenantId),
    /// A v1 blkio cgroup: all that is known of I/O which a v1 throttle held back. These are
    /// reported whatever the scope.
    BlkioCgroup(u64),
    /// Kernel threads, working for nobody in particular.
    Kernel,
    /// All that is outside the scope.
    Unwatched,
    /// Everyone who came while the table was full.
    Overflow,
}

impl Owner {
    /// The v2 cgroup in which the work was done.
    pub fn cgroup(self) -> Option<u64> {
        match self {
            Self::Cgroup(cgroup) | Self::Tenant(cgroup, _) => Some(cgroup),
            _ => None,
        }
    }

    pub(crate) fn decode(word: u64) -> Self {
        match word {
            OWNER_NONE => Self::Overflow,
            OWNER_KERNEL => Self::Kernel,
            OWNER_UNWATCHED => Self::Unwatched,
            _ if word & OWNER_V1 != 0 => Self::BlkioCgroup(word & !OWNER_V1),
            _ if word >> CGROUP_BITS != 0 => {
                Self::Tenant(word % (1 << CGROUP_BITS), TenantId((word >> CGROUP_BITS) as u32))
            }
            _ => Self::Cgroup(word),
        }
    }
}

/// With more slots than this in use, idle owners give theirs back too. They get one again with their
/// next event.
const CROWDED: usize = SLOTS / 2;

/// The maps of an object's first table.
pub(crate) const MAPS: [&str; 5] =
    ["slot_of_key", "key_of_slot", "rows", "free_slots", "slots_taken"];

pub(crate) type Counters = [u64; ROW_WIDTH];

pub(crate) struct Table {
    slot_of_key: HashMap<MapData, Key, u32>,
    key_of_slot: SharedArray<Key>,
    rows: SharedArray<Row>,
    free_slots: Queue<MapData, u32>,
    slots_taken: SharedArray<u64>,
    /// Slots that no key leads to any more, and that wait for one more reading.
    draining: Vec<usize>,
    /// The slots that had a key but no event in the last reading.
    idle: Vec<bool>,
    in_use: usize,
    /// The first of the counters that hold bits, which each reading takes away. They run on through
    /// the rows whose detail is not 0.
    mask_start: Option<usize>,
}

impl Table {
    pub(crate) fn open(object: &mut Loaded) -> Result<Self, Error> {
        Self::open_as(object, MAPS)
    }

    /// An object's second table, whose maps have other names.
    pub(crate) fn open_as(
        object: &mut Loaded,
        [slot_of_key, key_of_slot, rows, free_slots, slots_taken]: [&'static str; 5],
    ) -> Result<Self, Error> {
        let mut free_slots: Queue<MapData, u32> = object.map(free_slots)?;
        for slot in (0..SLOTS).filter(|slot| *slot != OVERFLOW_SLOT) {
            free_slots.push(slot as u32, 0)?;
        }
        Ok(Self {
            slot_of_key: object.map(slot_of_key)?,
            key_of_slot: SharedArray::open(object, key_of_slot)?,
            rows: SharedArray::open(object, rows)?,
            free_slots,
            slots_taken: SharedArray::open(object, slots_taken)?,
            draining: Vec::new(),
            idle: vec![false; SLOTS],
            in_use: 0,
            mask_start: None,
        })
    }

    /// Reads the counters from this one on as bits.
    pub(crate) fn with_mask(self, counter: usize) -> Self {
        Self { mask_start: Some(counter), ..self }
    }

    /// Passes on what each slot has counted since the last call, with its key's owner and detail.
    pub(crate) fn read(&mut self, mut on_delta: impl FnMut(Owner, u64, Counters)) {
        self.in_use = 0;
        for slot in 0..SLOTS {
            let key = self.key(slot);
            self.idle[slot] = false;
            if slot != OVERFLOW_SLOT && key.owner == OWNER_NONE {
                continue;
            }
            self.in_use += 1;
            let delta = self.take(slot, key.detail & !SLOT_RETIRED);
            self.idle[slot] = delta == Counters::default();
            if !self.idle[slot] {
                // Read after the counters, by when the probe has written all of the key.
                let key = self.key(slot);
                on_delta(Owner::decode(key.owner), key.detail & !SLOT_RETIRED, delta);
            }
        }
    }

    /// Starts to give back the slots of owners that are `gone`, and finishes with those of the
    /// last call. Call [`Self::read`] in between.
    pub(crate) fn recycle(&mut self, gone: impl Fn(Owner) -> bool) -> Result<(), Error> {
        for slot in mem::take(&mut self.draining) {
            self.key_of_slot.field(slot, offset_of!(Key, owner)).store(OWNER_NONE, Release);
            self.free_slots.push(slot as u32, 0)?;
            self.slots_taken.field(0, 0).fetch_sub(1, Relaxed);
        }
        for slot in 0..SLOTS {
            let key = self.key(slot);
            let makes_room = self.in_use > CROWDED && self.idle[slot];
            if key.owner != OWNER_NONE && (makes_room || gone(Owner::decode(key.owner))) {
                // Fails only where two slots had this key, and the first has removed it.
                self.slot_of_key.remove(&key).ok();
                let detail = self.key_of_slot.field(slot, offset_of!(Key, detail));
                detail.fetch_or(SLOT_RETIRED, Release);
                self.draining.push(slot);
            }
        }
        Ok(())
    }

    fn key(&self, slot: usize) -> Key {
        let words = self.key_of_slot.words(slot);
        bytemuck::cast([words[0].load(Acquire), words[1].load(Relaxed)])
    }

    fn shards(&self, slot: usize) -> impl Iterator<Item = &[AtomicU64]> {
        (slot..self.rows.len()).step_by(SLOTS).map(|index| self.rows.words(index))
    }

    /// Empties a slot's rows, and returns their sum.
    fn take(&self, slot: usize, detail: u64) -> Counters {
        let mask_start =
            self.mask_start.map_or(ROW_WIDTH, |first| if detail == 0 { first } else { 0 });
        let mut sum = Counters::default();
        for row in self.shards(slot) {
            for (at, (total, word)) in sum.iter_mut().zip(row).enumerate() {
                let word = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Acquire) };
                *total = if at >= mask_start { *total | word } else { total.wrapping_add(word) };
            }
        }
        sum
    }
}
