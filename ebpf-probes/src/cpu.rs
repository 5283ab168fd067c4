//! The CPU probe, `bpf/cpu.c`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::layout::{
    CPU_MASK, CPU_QUEUED, CPU_THROTTLED, CPU_TIME, CPU_WAIT, OOM_KILLS, ROW_WIDTH, Row,
};
use crate::loader::{Attached, Hook};
use crate::shared::SharedArray;
use crate::table::Table;
use crate::{Error, Loader, Object, Owner};

/// CPU use between two readings.
#[derive(Clone, Debug, Default)]
pub struct CpuCounts {
    /// Time on a CPU.
    pub time_ns: u64,
    /// Time spent runnable, waiting for a CPU.
    pub wait_ns: u64,
    /// The part of that in which a quota had run out.
    pub throttled_ns: u64,
    /// Time that requests waited in their sockets, for a thread that served other requests.
    pub queued_ns: u64,
    /// Processes that the OOM killer has ended.
    pub oom_kills: u64,
    /// A bit for each CPU that is online, and that it was allowed to run on.
    pub cpus: Vec<u64>,
}

/// Measures CPU time and run-queue wait, and counts OOM kills.
pub struct CpuProbe {
    table: Table,
    unwatched: SharedArray<Row>,
    _attached: Arc<Mutex<Attached>>,
}

impl CpuProbe {
    /// Starts measuring.
    pub fn load(loader: &mut Loader) -> Result<Self, Error> {
        let mut object = loader.load(Object::CPU)?;
        let table = Table::open(&mut object)?.with_mask(CPU_MASK);
        let unwatched = SharedArray::open(&object, "unwatched")?;
        let attached = object.attach(&[
            ("cpu_ran", Hook::Tracepoint("sched_stat_runtime")),
            ("daemon_switched", Hook::LaterTracepoint("sched_switch")),
            ("process_exited", Hook::Tracepoint("sched_process_exit")),
        ])?;
        let _attached = Arc::new(Mutex::new(attached));
        loader.counter_maps.set_cpu_programs(_attached.clone());
        Ok(Self { table, unwatched, _attached })
    }

    /// Passes on what each owner has used since the last call. One with many CPUs may come twice.
    pub fn read(&mut self, mut used: impl FnMut(Owner, CpuCounts)) {
        let online = online_mask(self.unwatched.len());
        self.table.read(|owner, row, counters| {
            let mut counts = CpuCounts { cpus: vec![0; online.len()], ..CpuCounts::default() };
            for (counter, value) in (row as usize * ROW_WIDTH..).zip(counters) {
                match counter {
                    CPU_TIME => counts.time_ns = value,
                    CPU_WAIT => counts.wait_ns = value,
                    CPU_THROTTLED => counts.throttled_ns = value,
                    CPU_QUEUED => counts.queued_ns = value,
                    OOM_KILLS => counts.oom_kills = value,
                    _ if counter - CPU_MASK < online.len() => {
                        counts.cpus[counter - CPU_MASK] = value & online[counter - CPU_MASK];
                    }
                    _ => {}
                }
            }
            used(owner, counts);
        });
    }

    /// For each CPU, the nanoseconds that tasks outside the scope have had since the last call.
    pub fn take_unwatched(&mut self) -> Vec<u64> {
        let take = |cpu| self.unwatched.words(cpu)[CPU_TIME].swap(0, Relaxed);
        let mut times: Vec<_> = (0..self.unwatched.len()).map(take).collect();
        times.truncate(times.iter().rposition(|time| *time > 0).map_or(0, |last| last + 1));
        times
    }

    /// Frees the room of owners that are `gone`. They appear in at most one more reading.
    pub fn recycle(&mut self, gone: impl Fn(Owner) -> bool) -> Result<(), Error> {
        self.table.recycle(gone)
    }
}

/// CPUs come and go. If there is no telling which are there, all `possible` ones count.
fn online_mask(possible: usize) -> Vec<u64> {
    let online = aya::util::online_cpus().unwrap_or_else(|_| (0..possible as u32).collect());
    let mut mask = vec![0; possible.div_ceil(64)];
    for cpu in online.into_iter().map(|cpu| cpu as usize).filter(|cpu| *cpu < possible) {
        mask[cpu / 64] |= 1 << (cpu % 64);
    }
    mask
}
