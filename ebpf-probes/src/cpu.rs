//! The CPU probe, `bpf/cpu.c`.

use crate::layout::{CPU_TIME, CPU_WAIT};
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
}

/// Measures CPU time and run-queue wait.
pub struct CpuProbe {
    table: Table,
    _attached: Attached,
}

impl CpuProbe {
    /// Starts measuring.
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let mut object = loader.load(Object::CPU)?;
        let table = Table::open(&mut object)?;
        let _attached = object.attach(&[
            ("cpu_ran", Hook::Tracepoint("sched_stat_runtime")),
            ("cpu_waited", Hook::Tracepoint("sched_switch")),
        ])?;
        Ok(Self { table, _attached })
    }

    /// Passes on what each owner has used since the last call.
    pub fn read(&mut self, mut used: impl FnMut(Owner, CpuCounts)) {
        self.table.read(|owner, _, counters| {
            used(owner, CpuCounts { time_ns: counters[CPU_TIME], wait_ns: counters[CPU_WAIT] });
        });
    }

    /// Frees the room of owners that are `gone`. They appear in at most one more reading.
    pub fn recycle(&mut self, gone: impl Fn(Owner) -> bool) -> Result<(), Error> {
        self.table.recycle(gone)
    }
}
