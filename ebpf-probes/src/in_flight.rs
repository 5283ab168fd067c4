//! The disk probe's table of requests in flight, `bpf/in_flight.h`.

use std::collections::HashMap;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Error;
use crate::layout::{InFlightIo, InFlightSet, SLOTS_PER_SET};
use crate::loader::{Loaded, kernel_now};
use crate::shared::SharedArray;

/// A request that is older has probably ended unseen. The kernel's usual timeout is the same.
const MAX_AGE: Duration = Duration::from_secs(30);

/// The reads and writes that have passed any throttle, and have yet to complete.
#[derive(Clone)]
pub struct InFlight(Arc<SharedArray<InFlightSet>>);

impl InFlight {
    pub(crate) fn open(object: &Loaded) -> Result<Self, Error> {
        Ok(Self(SharedArray::open(object, "in_flight_sets")?.into()))
    }

    /// The age of the oldest on each whole device that has any, by its packed number.
    pub fn oldest(&self) -> HashMap<u32, Duration> {
        let (now, mut oldest) = (kernel_now(), HashMap::<u32, Duration>::new());
        for set in 0..self.0.len() {
            let bios = self.0.words(set)[..SLOTS_PER_SET].iter();
            for (slot, _) in bios.enumerate().filter(|(_, bio)| bio.load(Relaxed) != 0) {
                let io = offset_of!(InFlightSet, ios) + slot * size_of::<InFlightIo>();
                let word = |offset| self.0.field(set, io + offset).load(Relaxed);
                let [device, _]: [u32; 2] = bytemuck::cast(word(offset_of!(InFlightIo, device)));
                let age = now
                    .saturating_sub(Duration::from_nanos(word(offset_of!(InFlightIo, queued_at))));
                if age < MAX_AGE {
                    oldest.entry(device).and_modify(|most| *most = age.max(*most)).or_insert(age);
                }
            }
        }
        oldest
    }
}
