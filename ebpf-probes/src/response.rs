//! The response times that the network probe measures, in `bpf/response.h`.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::layout::*;
use crate::loader::{Loaded, kernel_now};
use crate::shared::SharedArray;
use crate::table::Table;
use crate::{Error, Owner};

/// What became of a request, or of a message that may have been one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It ended after so many microseconds, to 3%.
    Ended(u64),
    /// It had no reply. It is among those that ended too.
    Unanswered,
    /// It has waited so many microseconds, to 3%, and has no reply yet.
    Pending(u64),
    /// It was not timed, since its connection carries HTTP/2.
    Http2,
    /// Likewise, since its client does not wait for replies.
    Pipelined,
    /// Likewise, since it or its reply was a stream.
    Streamed,
    /// It began a protocol that has no requests.
    NotRequests,
}

const OUTCOMES: [(usize, Outcome); 5] = [
    (UNTIMED_HTTP2, Outcome::Http2),
    (UNTIMED_PIPELINED, Outcome::Pipelined),
    (UNTIMED_STREAMED, Outcome::Streamed),
    (UNTIMED_NOT_REQUESTS, Outcome::NotRequests),
    (UNANSWERED, Outcome::Unanswered),
];

/// How long TCP servers take to answer.
pub struct Responses {
    table: Table,
    open_requests: SharedArray<OpenRequest>,
}

impl Responses {
    pub(crate) fn open(object: &mut Loaded) -> Result<Self, Error> {
        let names = [
            "reply_slot_of_key",
            "reply_key_of_slot",
            "reply_rows",
            "reply_free_slots",
            "reply_slots_taken",
        ];
        let open_requests = SharedArray::open(object, "open_requests")?;
        Ok(Self { table: Table::open_as(object, names)?, open_requests })
    }

    /// Passes on an owner, an outcome, and how often the probe has counted that since the last
    /// call. Those that came while the table was full are lost.
    pub fn read(&mut self, mut counted: impl FnMut(Owner, Outcome, u64)) {
        self.table.read(|owner, row, counters| {
            let mut pass = |outcome, count| _ = (count > 0).then(|| counted(owner, outcome, count));
            if row == OUTCOMES_ROW {
                return OUTCOMES.into_iter().for_each(|(at, outcome)| pass(outcome, counters[at]));
            }
            for (bucket, count) in (row * ROW_WIDTH as u64..).zip(counters) {
                pass(Outcome::Ended(middle_of(bucket)), count);
            }
        });
    }

    /// Ends the requests whose connections have fallen silent, and passes on each with its owner.
    /// Those that have waited for a while are passed on as pending, and stay open.
    pub fn sweep(&mut self, mut found: impl FnMut(Owner, Outcome)) {
        let now = kernel_now().as_nanos() as u64;
        for slot in 0..OPEN_REQUESTS {
            let field = |offset| self.open_requests.field(slot, offset);
            let began_at = field(offset_of!(OpenRequest, began_at)).load(Acquire);
            // A younger one's other fields may not have been written yet.
            let age = now.saturating_sub(began_at);
            if began_at == 0 || age < REPLY_PAUSE_NS {
                continue;
            }
            let quiet_since = field(offset_of!(OpenRequest, quiet_since)).load(Acquire);
            let replied_at = field(offset_of!(OpenRequest, replied_at)).load(Acquire);
            let owner = Owner::decode(field(offset_of!(OpenRequest, owner)).load(Acquire));
            let skipped = field(offset_of!(OpenRequest, skipped)).load(Acquire);
            let is_quiet = quiet_since != 0 && quiet_since + REPLY_PAUSE_NS < now;
            // A skipped request that waits has begun within half of that pause after the timed one.
            let (is_waiting, is_too_old) =
                (replied_at == 0 || skipped % 2 == 1, age >= LONGEST_REQUEST_NS);
            if is_waiting && !is_too_old {
                if replied_at == 0 || age > 2 * REPLY_PAUSE_NS {
                    found(owner, Outcome::Pending(rounded(age)));
                }
                continue;
            }
            let claim = field(offset_of!(OpenRequest, began_at));
            if !(is_quiet || is_too_old)
                || claim.compare_exchange(began_at, 0, AcqRel, Relaxed).is_err()
            {
                continue;
            }
            if replied_at != 0 && is_quiet {
                let ended = Outcome::Ended(rounded(replied_at.saturating_sub(began_at)));
                (0..=skipped / 2).for_each(|_| found(owner, ended));
            } else if !is_waiting {
                found(owner, Outcome::Streamed);
            }
            if is_waiting {
                found(owner, Outcome::Ended(rounded(age)));
                found(owner, Outcome::Unanswered);
            }
        }
    }

    pub(crate) fn recycle(&mut self, gone: impl Fn(Owner) -> bool) -> Result<(), Error> {
        self.table.recycle(gone)
    }
}

/// In microseconds, as the probe's histogram would have it.
fn rounded(nanoseconds: u64) -> u64 {
    let microseconds = nanoseconds / 1000;
    let shift = u64::from((microseconds / SUB_BUCKETS).max(1).ilog2());
    middle_of(shift * SUB_BUCKETS + (microseconds >> shift))
}

fn middle_of(bucket: u64) -> u64 {
    let shift = (bucket / SUB_BUCKETS).saturating_sub(1);
    ((bucket - shift * SUB_BUCKETS) << shift) + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_exact_at_first_and_then_widen() {
        assert_eq!([0, 31, 32, 47, 48].map(middle_of), [0, 31, 33, 63, 66]);
        assert_eq!([0, 31_000, 32_000, 67_000].map(rounded), [0, 31, 33, 66]);
    }
}
