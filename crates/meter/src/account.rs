//! All that this process has done for one workflow since the last report.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tenantry_meter_link::messages::{Cost, MAX_POINTS, MAX_RESOURCES, PointUsage, Use, Work};
use tenantry_model::{Counter, Usage, Workflow as Name};

use crate::counters::Counters;
use crate::throttle::Throttle;

/// A longer request counts as this long.
const MAX_LATENCY: Duration = Duration::from_secs(3600);
const LATENCY_DIGITS: u8 = 2;

/// Never used twice.
pub type AccountId = u64;

/// The account of work that is done for nobody else.
pub static OWN: LazyLock<Account> = LazyLock::new(|| Account::new(None));

pub struct Account {
    pub id: AccountId,
    pub name: Option<Name>,
    /// The reports in a row that it has had nothing for.
    pub idle_for: AtomicU32,
    /// Time and wait.
    cpu: Counters<2>,
    /// Disk use by device, and network use under 0.
    transfers: Mutex<BTreeMap<u32, Usage>>,
    /// Operations, wait, hold and load, by resource.
    uses: [OnceLock<Counters<4>>; MAX_RESOURCES],
    gates: [OnceLock<Box<AdmissionGate>>; MAX_POINTS],
    latencies: Mutex<Option<Histogram<u64>>>,
    /// Spares the workflows that have no limit a look at `throttles`.
    is_limited: AtomicBool,
    throttles: ArcSwap<Vec<Arc<Throttle>>>,
}

/// One workflow's wait queue at one point. Only the first in it holds tickets and a timer.
#[derive(Default)]
pub struct AdmissionGate {
    pub passed: Counters<1>,
    pub waiting: AtomicUsize,
    /// Held by the head of the queue. It is true if the previous head timed out or was cancelled.
    pub first: tokio::sync::Mutex<bool>,
}

impl Account {
    pub fn new(name: Option<Name>) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: name.as_ref().map_or(0, |_| LAST_ID.fetch_add(1, Relaxed) + 1),
            name,
            idle_for: u32::MAX.into(),
            cpu: Counters::default(),
            transfers: Mutex::default(),
            uses: [const { OnceLock::new() }; _],
            gates: [const { OnceLock::new() }; _],
            latencies: Mutex::default(),
            is_limited: false.into(),
            throttles: ArcSwap::default(),
        }
    }

    /// As in reports, where the daemon's own is empty.
    pub fn label(&self) -> &str {
        self.name.as_ref().map_or("", Name::as_str)
    }

    #[inline]
    pub fn is_limited(&self) -> bool {
        self.is_limited.load(Relaxed)
    }

    pub fn throttles(&self) -> arc_swap::Guard<Arc<Vec<Arc<Throttle>>>> {
        self.throttles.load()
    }

    pub fn set_throttles(&self, throttles: Vec<Arc<Throttle>>) {
        let is_limited = !throttles.is_empty();
        if self.is_limited.swap(is_limited, Relaxed) || is_limited {
            self.throttles.store(throttles.into());
        }
    }

    #[inline]
    pub fn charge_cpu(&self, time: u64, wait: u64) {
        self.cpu.add([time, wait]);
        if self.is_limited() {
            self.debit(0, &Usage::from_iter([(Counter::CpuTime, time)]));
        }
    }

    pub fn charge_transfer(&self, device: u32, usage: &Usage) {
        *self.transfers.lock().entry(device).or_default() += usage;
        if self.is_limited() {
            self.debit(device, usage);
        }
    }

    fn debit(&self, device: u32, usage: &Usage) {
        self.throttles().iter().for_each(|throttle| throttle.debit_cost(device, usage));
    }

    #[inline]
    pub fn record_use(&self, resource: usize, figures: [u64; 4]) {
        self.uses[resource].get_or_init(Counters::default).add(figures);
    }

    #[inline]
    pub fn gate(&self, point: usize) -> &AdmissionGate {
        self.gates[point].get_or_init(Box::default)
    }

    pub fn record_latency(&self, latency: Duration) {
        let mut latencies = self.latencies.lock();
        if latencies.is_none() {
            *latencies = Histogram::new(LATENCY_DIGITS).ok();
        }
        // It grows to fit, so this cannot fail.
        latencies.as_mut().map(|all| all.record(latency.min(MAX_LATENCY).as_micros() as u64));
    }

    /// Empties the account. `resources` and `points` are the names that go with their numbers.
    pub fn take(&self, resources: &[&str], points: &[&str]) -> Option<Work> {
        let mut costs = std::mem::take(&mut *self.transfers.lock());
        if let Some([time, wait]) = self.cpu.take() {
            *costs.entry(0).or_default() +=
                &Usage::from_iter([(Counter::CpuTime, time), (Counter::CpuWait, wait)]);
        }
        let uses = resources.iter().zip(&self.uses).filter_map(|(resource, figures)| {
            let [operations, wait_ns, hold_ns, load_ns] = figures.get()?.take()?;
            Some(Use { resource: (*resource).into(), operations, wait_ns, hold_ns, load_ns })
        });
        let passages = points.iter().zip(&self.gates).filter_map(|(point, gate)| {
            let [amount] = gate.get()?.passed.take()?;
            Some(PointUsage { point: (*point).into(), amount })
        });
        let latencies = self.latencies.lock().take();
        let buckets = latencies.iter().flat_map(Histogram::iter_recorded);
        let work = Work {
            workflow: String::new(),
            costs: costs
                .iter()
                .map(|(&device, of)| Cost { device, usage: of.to_words() })
                .collect(),
            uses: uses.collect(),
            passages: passages.collect(),
            latencies: buckets.map(|one| (one.value_iterated_to(), one.count_at_value())).collect(),
        };
        let is_idle = work == Work::default();
        let idle_for = if is_idle { self.idle_for.load(Relaxed).saturating_add(1) } else { 0 };
        self.idle_for.store(idle_for, Relaxed);
        (!is_idle).then(|| Work { workflow: self.label().into(), ..work })
    }
}
