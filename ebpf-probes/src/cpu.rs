//! The CPU probe, `bpf/cpu.c`.

use crate::layout::{CPU_MARKS, CPU_THROTTLED, CPU_TIME, CPU_WAIT};
use crate::loader::{Attached, Hook};
use crate::table::Table;
use crate::{Error, Loader, Object, Owner};

/// CPU use between two readings.
#[derive(Clone, Copy, Debug)]
pub struct CpuCounts {
    /// Time on a CPU.
    pub time_ns: u64,
    /// Time spent runnable, waiting for a CPU.
    pub wait_ns: u64,
    /// The part of that in which a quota had run out.
    pub throttled_ns: u64,
    /// A bit for each of the first 64 CPUs that is online, and that it was allowed to run on.
    pub cpus: u64,
}

/// Measures CPU time and run-queue wait.
pub struct CpuProbe {
    table: Table,
    online: u64,
    _attached: Attached,
}

impl CpuProbe {
    /// Starts measuring.
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let mut object = loader.load(Object::CPU)?;
        let table = Table::open(&mut object)?.with_marks(CPU_MARKS);
        let _attached = object.attach(&[
            ("cpu_ran", Hook::Tracepoint("sched_stat_runtime")),
            ("cpu_waited", Hook::Tracepoint("sched_switch")),
        ])?;
        let online = aya::util::online_cpus()
            .into_iter()
            .flatten()
            .filter_map(|cpu| 1u64.checked_shl(cpu))
            .sum();
        Ok(Self { table, online, _attached })
    }

    /// Passes on what each owner has used since the last call.
    pub fn read(&mut self, mut used: impl FnMut(Owner, CpuCounts)) {
        self.table.read(|owner, _, counters| {
            let [time_ns, wait_ns, throttled_ns, cpus] =
                [CPU_TIME, CPU_WAIT, CPU_THROTTLED, CPU_MARKS].map(|at| counters[at]);
            used(owner, CpuCounts { time_ns, wait_ns, throttled_ns, cpus: cpus & self.online });
        });
    }

    /// Frees the room of owners that are `gone`. They appear in at most one more reading.
    pub fn recycle(&mut self, gone: impl Fn(Owner) -> bool) -> Result<(), Error> {
        self.table.recycle(gone)
    }
}
