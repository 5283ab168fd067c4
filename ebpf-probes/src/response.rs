//! The response-time probe, `bpf/response.c`.

use aya::programs::CgroupSkbAttachType::{Egress, Ingress};

use crate::layout::{ROW_WIDTH, STEPS_PER_OCTAVE};
use crate::loader::{Attached, Hook};
use crate::table::Table;
use crate::{Error, Loader, Object, Owner};

/// Measures how long TCP servers take to answer.
pub struct ResponseProbe {
    table: Table,
    _attached: Attached,
}

impl ResponseProbe {
    /// Starts measuring.
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let mut object = loader.load(Object::RESPONSE)?;
        let table = Table::open(&mut object)?;
        // Replies first, so that no request seems to go unanswered.
        let _attached = object.attach(&[
            ("reply_left", Hook::Packets(Egress)),
            ("request_came", Hook::Packets(Ingress)),
        ])?;
        Ok(Self { table, _attached })
    }

    /// Passes on microseconds, exact to 3%, and how many of a cgroup's replies since the last call
    /// took that long. Those that came while the table was full are lost.
    pub fn read(&mut self, mut answered: impl FnMut(u64, u64, u64)) {
        self.table.read(|owner, row, counters| {
            let Owner::Cgroup(cgroup) = owner else { return };
            let buckets = (row * ROW_WIDTH as u64..).zip(counters).filter(|(_, count)| *count > 0);
            buckets.for_each(|(bucket, count)| answered(cgroup, middle_of(bucket), count));
        });
    }

    /// Frees the room of owners that are `gone`. They appear in at most one more reading.
    pub fn recycle(&mut self, gone: impl Fn(Owner) -> bool) -> Result<(), Error> {
        self.table.recycle(gone)
    }
}

fn middle_of(bucket: u64) -> u64 {
    let shift = (bucket / STEPS_PER_OCTAVE).saturating_sub(1);
    ((bucket - shift * STEPS_PER_OCTAVE) << shift) + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_exact_at_first_and_then_widen() {
        assert_eq!([0, 31, 32, 47, 48].map(middle_of), [0, 31, 33, 63, 66]);
    }
}
