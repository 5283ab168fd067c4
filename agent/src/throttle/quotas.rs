//! CPU and disk limits: each share is split by demand across the cgroups and devices that it covers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use tenantry_api::v1::Enforcement;
use tenantry_model::{LimitId, Point};
use tenantry_policy::{Demand, split, split_with_standby};

use super::controllers::Controllers;
use super::hold::{Hold, Rates};
use super::knob::{CPU_LANE, DISK_SLICE, Dial, Knob, Lane, Writer};
use super::pens::{Pens, Whereabouts};
use super::reach::Reaches;
use super::sites::{self, Layout, Sites};
use super::slack::Slack;
use super::{Share, gates};
use crate::host::devices::{self, Device, Layer};
use crate::host::systemd;
use crate::observe::Observer;
use crate::tree::{Cgroup, Tree};
use crate::undo::Turn;

const MAX_KNOBS: usize = 16_384;
/// An idle cgroup stands by with at least this part of a disk limit, however many there are.
const MAX_STANDBY_DIVISOR: usize = 8;
/// A stopped unit keeps its limit for this long, so that a restart never runs free.
const RESTART_GRACE: Duration = Duration::from_secs(60);
const LIST_DEVICES_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Quotas {
    /// With when each was last wanted.
    holds: BTreeMap<Knob, (Hold, Instant)>,
    limits: BTreeSet<LimitId>,
    slack: BTreeMap<(LimitId, Layer), Slack>,
    controllers: Controllers,
    cpu_pens: Pens,
    blkio_pens: Pens,
    devices: Vec<Device>,
    devices_listed_at: Option<Instant>,
}

type Plan = BTreeMap<Knob, Rates>;

impl Quotas {
    pub fn apply(
        &mut self,
        shares: &[&Share],
        reaches: &Reaches,
        observer: &mut Observer,
        journal: &Turn,
        now: Instant,
    ) -> Vec<Enforcement> {
        let limits: BTreeSet<_> = shares.iter().map(|share| share.limit).collect();
        let (any_new, any_over) =
            (!limits.is_subset(&self.limits), !self.limits.is_subset(&limits));
        self.slack.retain(|(limit, _), _| limits.contains(limit));
        self.limits = limits;
        let devices_are_stale = any_new
            || self.devices_listed_at.is_none_or(|listed| now >= listed + LIST_DEVICES_EVERY);
        if devices_are_stale && shares.iter().any(|share| share.point != Point::Cpu) {
            (self.devices, self.devices_listed_at) = (devices::list(), Some(now));
        }
        let has_systemd = !shares.is_empty() && systemd::is_running();
        let layout = Layout { tree: &observer.tree, mounts: &observer.mounts, has_systemd };
        let [on_cpu, on_disk] =
            [true, false].map(|is_cpu| self.herd(is_cpu, shares, reaches, &layout, journal));

        // Innermost first, so that a wider limit gives a cgroup no more than it may use.
        let mut shares = shares.to_vec();
        shares.sort_by(|a, b| {
            b.workflow
                .parts()
                .count()
                .cmp(&a.workflow.parts().count())
                .then(a.rate.total_cmp(&b.rate))
        });
        let mut plan = Plan::new();
        let mut planned = Vec::new();
        for share in shares {
            let mut sites = layout.sites(
                share,
                reaches.of(share),
                if share.point == Point::Cpu { &on_cpu } else { &on_disk },
            );
            let demand = self.plan(share, &mut sites, &mut plan, now);
            if share.defers {
                self.defer(&sites, &mut plan, now);
            }
            planned.push((share, sites, demand));
        }

        self.prepare_cuts(&plan, any_new || any_over, journal, now);
        for (knob, rates) in &plan {
            let Some((hold, _)) = self.holds.get_mut(knob) else { continue };
            let prepare = |journal: &Turn| {
                self.controllers.provide(knob, layout.mounts.unified.root(), journal)
            };
            hold.steer(knob, rates, any_new || any_over, journal, prepare, now);
        }
        self.release_all_but(&plan, !any_over, layout.tree, journal, now);

        let reports = planned.into_iter().map(|(share, sites, demand)| Enforcement {
            limit: share.limit,
            present: reaches.of(share).is_present(layout.tree),
            demand: demand.rate(),
            ..self.describe(share, sites, &plan)
        });
        let reports = reports.collect();
        for (cgroup, dirs) in
            on_disk.iter().filter_map(|(cgroup, dirs)| Some((cgroup, dirs.as_ref().ok()?)))
        {
            dirs.iter().for_each(|dir| observer.stand_ins.learn(dir, *cgroup));
        }
        reports
    }

    fn herd(
        &mut self,
        is_cpu: bool,
        shares: &[&Share],
        reaches: &Reaches,
        layout: &Layout,
        journal: &Turn,
    ) -> Whereabouts {
        let (pens, controller, point) = match is_cpu {
            true => (&mut self.cpu_pens, "cpu", Point::Cpu),
            false => (&mut self.blkio_pens, "blkio", Point::DiskRead),
        };
        let Some(hierarchy) = layout.v1_of(point) else { return Whereabouts::new() };
        let shares = shares.iter().filter(|share| share.point.resource() == point.resource());
        let mut cgroups: Vec<_> =
            shares.flat_map(|share| layout.to_herd(point, reaches.of(share))).collect();
        cgroups.sort_by_key(|cgroup| cgroup.id);
        cgroups.dedup_by_key(|cgroup| cgroup.id);
        pens.herd((controller, hierarchy), &cgroups, layout.tree, journal)
    }

    /// The lanes that a share covers, in groups that each get the whole of it.
    fn lanes(&self, share: &Share) -> BTreeMap<Layer, Vec<Lane>> {
        if share.point == Point::Cpu {
            return [(Layer::Ordinary, vec![CPU_LANE.into()])].into();
        }
        let mut layers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let is_covered =
            |device: &&Device| share.device.as_ref().is_none_or(|only| *only == device.name);
        for device in self.devices.iter().filter(is_covered) {
            layers.entry(device.layer.clone()).or_default().push(device.number.clone());
        }
        layers
    }

    /// Adds a share to the plan, and returns this host's demand for it.
    fn plan(&mut self, share: &Share, sites: &mut Sites, plan: &mut Plan, now: Instant) -> Demand {
        let layers = self.lanes(share);
        if layers.is_empty() || plan.len() + sites.knobs.len() > MAX_KNOBS {
            sites.knobs.clear();
            sites.failure = Some(match (&share.device, layers.is_empty()) {
                (Some(device), true) => format!("there is no whole device called {device}"),
                (None, true) => "there are no block devices".into(),
                (_, false) => {
                    format!("the limits would need more than {MAX_KNOBS} cgroup settings")
                }
            });
        }
        for (knob, v2_dirs) in &sites.knobs {
            let (hold, wanted_at) =
                self.holds.entry(knob.clone()).or_insert_with(|| (Hold::default(), now));
            *wanted_at = now;
            let readings = knob.readings(v2_dirs);
            for lane in layers.values().flatten() {
                hold.record(lane, readings.get(lane).copied().unwrap_or_default(), now);
            }
        }

        let mut greatest = Demand::IDLE;
        for (layer, lanes) in layers {
            let instances: Vec<_> = sites
                .knobs
                .keys()
                .flat_map(|knob| lanes.iter().map(move |lane| (knob, lane)))
                .collect();
            let observed = instances.iter().map(|(knob, lane)| {
                let tighter = plan
                    .get(*knob)
                    .and_then(|rates| rates.get(*lane))
                    .copied()
                    .unwrap_or(f64::INFINITY);
                Some(Demand::of(self.holds.get(*knob)?.0.demand(lane)?.rate().min(tighter)))
            });
            let (rates, demand) = divide(share, &observed.collect::<Vec<_>>(), sites.knobs.len());
            let mut factor = 1.0;
            if share.point == Point::DiskIops {
                let traffic =
                    |(knob, lane): &(&Knob, &Lane)| self.holds.get(*knob)?.0.traffic(lane);
                let busy: Vec<_> = instances.iter().filter_map(traffic).collect();
                let slack = self.slack.entry((share.limit, layer)).or_default();
                factor = slack.factor(&busy, demand == Demand::UNBOUNDED);
            }
            for ((knob, lane), rate) in instances.into_iter().zip(rates) {
                let planned = plan
                    .entry(knob.clone())
                    .or_default()
                    .entry(lane.clone())
                    .or_insert_with(|| sites::ceiling(knob));
                *planned = planned.min(rate * factor);
            }
            greatest = Demand::of(greatest.rate().max(demand.rate()));
        }
        greatest
    }

    /// A quota makes a hog run less often, but each time for as long. Only an idle cgroup gets out
    /// of the way of a short request.
    fn defer(&mut self, sites: &Sites, plan: &mut Plan, now: Instant) {
        for weight in sites.knobs.keys().filter_map(Knob::weight) {
            self.holds.entry(weight.clone()).or_insert_with(|| (Hold::default(), now)).1 = now;
            plan.insert(weight, [(CPU_LANE.into(), 0.0)].into());
        }
    }

    /// See [`gates`]. They are not in the plan, so they open again in this round.
    fn prepare_cuts(&mut self, plan: &Plan, urgent: bool, journal: &Turn, now: Instant) {
        let mut is_any_shut = false;
        for (knob, rates) in plan {
            let Some(gate) = gates::gate_for(knob) else { continue };
            // A dial that holds a limit would have to be cut itself.
            let is_taken = plan.contains_key(&Knob { dial: gate.dial, ..knob.clone() });
            let cuts = self.holds.get(knob).map(|(hold, _)| hold.cuts(knob, rates, urgent, now));
            let shut: Rates = cuts.into_iter().flatten().map(|lane| (lane, 0.0)).collect();
            if !is_taken && !shut.is_empty() {
                let (hold, _) = self.holds.entry(gate.clone()).or_insert((Hold::default(), now));
                hold.steer(&gate, &shut, true, journal, |_| Ok(()), now);
                is_any_shut = true;
            }
        }
        if is_any_shut {
            std::thread::sleep(Duration::from_secs_f64(DISK_SLICE));
        }
    }

    fn release_all_but(
        &mut self,
        plan: &Plan,
        await_restarts: bool,
        tree: &Tree,
        journal: &Turn,
        now: Instant,
    ) {
        self.holds.retain(|knob, (hold, wanted_at)| {
            // By the tree, since the plan cannot have a new cgroup that the tree has yet to hear of.
            let is_down = |unit: &str| {
                let is_it = |cgroup: &Cgroup| systemd::unit_at(&cgroup.path) == Some(unit);
                unit.ends_with(".service") && !tree.top_down().into_iter().any(is_it)
            };
            let may_restart = || {
                await_restarts
                    && now < *wanted_at + RESTART_GRACE
                    && matches!(&knob.writer, Writer::Systemd(unit) if is_down(unit))
            };
            plan.contains_key(knob) || may_restart() || !hold.release(journal, now)
        });
        let in_use: BTreeSet<&Path> = self.holds.keys().map(|knob| knob.dir.as_ref()).collect();
        self.cpu_pens.close(|pen| in_use.contains(pen), journal);
        self.blkio_pens.close(|pen| in_use.contains(pen), journal);
        self.controllers.withdraw(self.holds.keys(), journal);
    }

    fn describe(&self, share: &Share, sites: Sites, plan: &Plan) -> Enforcement {
        let held = || sites.knobs.keys().filter_map(|knob| Some((knob, &self.holds.get(knob)?.0)));
        let misses_writeback = |knob: &Knob| {
            matches!(knob.dial, Dial::WriteBytes | Dial::Writes)
                && (knob.is_v1 || knob.exists() && !knob.file("memory.current").exists())
        };
        let escape = sites.knobs.keys().find(|knob| misses_writeback(knob)).map(|knob| {
            let lack =
                if knob.is_v1 { "on hybrid cgroups" } else { "without the memory controller" };
            format!("buffered writes escape it {lack}; direct and synced writes do not")
        });
        let theirs = held().find_map(|(knob, hold)| hold.caveat(knob, plan.get(knob)?));
        let weights = sites.knobs.keys().filter(|_| share.defers).filter_map(Knob::weight);
        let is_idle = |weight: &Knob| {
            self.holds.get(weight).is_some_and(|(hold, _)| hold.failure().is_none())
        };
        let idle = weights.filter(is_idle).map(|_| "cpu.idle".into());
        let mechanisms: BTreeSet<_> = sites.knobs.keys().map(Knob::mechanism).chain(idle).collect();
        Enforcement {
            failure: sites
                .failure
                .clone()
                .or_else(|| held().find_map(|(_, hold)| hold.failure().cloned())),
            caveat: theirs
                .into_iter()
                .chain(escape)
                .reduce(|first, second| format!("{first}; {second}")),
            mechanism: mechanisms.into_iter().reduce(|first, second| format!("{first}, {second}")),
            burst: sites.knobs.keys().map(|knob| knob.burst(share.rate)).fold(0.0, f64::max),
            ..Enforcement::default()
        }
    }
}

/// The rate of each instance and the demand of all, from each one's demand as far as it is known.
fn divide(share: &Share, observed: &[Option<Demand>], knobs: usize) -> (Vec<f64>, Demand) {
    let at_most: Vec<_> =
        observed.iter().map(|demand| demand.unwrap_or(Demand::UNBOUNDED)).collect();
    let total: Demand = at_most.iter().copied().sum();
    if share.point == Point::Cpu {
        return (split(share.rate, &at_most), total);
    }
    // Most devices of a cgroup are idle, so one that is not known yet is taken to be.
    let demands: Vec<_> = observed.iter().map(|demand| demand.unwrap_or(Demand::IDLE)).collect();
    let rivals = if observed.contains(&None) { knobs } else { knobs.min(MAX_STANDBY_DIVISOR) };
    (split_with_standby(share.rate, &demands, share.rate / rivals as f64), total)
}
