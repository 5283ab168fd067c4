//! The scheduler against a model of the kernel's buckets, with a clock that jumps.

use std::collections::BTreeMap;

use tenantry_probes::BucketState;

use super::*;

const STEP: Duration = Duration::from_millis(1);
const LARGE: u32 = 65_000;

/// Bucket 0 is the parent of all others. A flow's number, divided by 1000, is its bucket's.
struct Model {
    scheduler: Scheduler<u32>,
    buckets: Vec<BucketState>,
    now: Duration,
    released: BTreeMap<u32, f64>,
    direction: Direction,
}

impl Model {
    fn new(rates: &[f64]) -> Self {
        let bucket = |(index, rate): (usize, &f64)| BucketState {
            full_at: Duration::ZERO,
            seconds_per_byte: 1.0 / rate,
            parent: (index > 0).then_some(BucketId(0)),
        };
        Self {
            scheduler: Scheduler::default(),
            buckets: rates.iter().enumerate().map(bucket).collect(),
            now: Duration::from_secs(1000),
            released: BTreeMap::new(),
            direction: Direction::Out,
        }
    }

    /// One pass, after which the kernel charges what was released.
    fn pass(&mut self, work: impl FnOnce(&mut Scheduler<u32>, &mut Tokens)) -> Vec<Departure<u32>> {
        let read = |id: BucketId| self.buckets[id.0 as usize];
        work(&mut self.scheduler, &mut Tokens::new(self.now, &read));
        let departures = self.scheduler.take_departures();
        for left in departures.iter().filter(|left| left.outcome == Outcome::Released) {
            *self.released.entry(left.flow).or_default() += f64::from(left.packet.cost());
            for id in BTreeSet::from([0, left.owner.bucket.0]) {
                let bucket = &mut self.buckets[id as usize];
                bucket.full_at =
                    bucket.full_at.max(self.now) + time_to_refill(bucket, left.packet.cost());
            }
        }
        departures
    }

    /// The packet's outcome, unless it waits.
    fn offer(&mut self, flow: u32, length: u32, transport: Transport) -> Option<Outcome> {
        let owner = Owner {
            account: Account::default(),
            direction: self.direction,
            bucket: BucketId(flow / 1000),
        };
        let packet = Packet { id: 0, length, transport };
        let left = self.pass(|scheduler, tokens| scheduler.enqueue(flow, owner, packet, tokens));
        left.first().map(|left| left.outcome)
    }

    /// Lets time pass, while each of these flows always has packets of its size to send.
    fn run(&mut self, milliseconds: u32, greedy: &[(u32, u32)]) {
        for _ in 0..milliseconds {
            for &(flow, size) in greedy {
                while self.scheduler.flows.get(&flow).is_none_or(|own| own.backlog.bytes < 9000) {
                    self.offer(flow, size, Transport::Udp);
                }
            }
            self.now += STEP;
            let is_due = self.now.subsec_millis().is_multiple_of(100);
            self.pass(|scheduler, tokens| {
                if is_due {
                    scheduler.refresh(|_, owner| Some(owner.bucket), tokens);
                }
                scheduler.dequeue(tokens);
            });
        }
    }

    #[track_caller]
    fn assert_released(&self, flows: std::ops::Range<u32>, bytes: f64) {
        let sum: f64 = self.released.range(flows).map(|(_, bytes)| bytes).sum();
        assert!((sum / bytes - 1.0).abs() < 0.05, "{sum} against {bytes}");
    }
}

fn segment(sequence: u32, data: u32) -> Transport {
    Transport::Tcp { sequence, data }
}

#[test]
fn flows_share_the_rate_by_bytes_whatever_their_packets() {
    let mut model = Model::new(&[1e6]);
    model.run(9000, &[(0, LARGE), (1, 9000), (2, 1400)]);
    (0..3).for_each(|flow| model.assert_released(flow..flow + 1, 3e6));
}

#[test]
fn a_child_keeps_to_its_own_limit_and_its_siblings_share_the_rest_of_the_parents() {
    let mut model = Model::new(&[2e6, 4e5, 1e9]);
    model.run(10_000, &[(0, LARGE), (1000, 9000), (1001, 9000), (2000, 1400)]);
    model.assert_released(1000..2000, 4e6);
    model.assert_released(0..1000, 8e6);
    model.assert_released(2000..3000, 8e6);
}

#[test]
fn small_packets_never_wait_behind_bulk_flows_and_count_against_the_limit() {
    for size in [1500, LARGE] {
        let (mut model, bulk) = (Model::new(&[125e3]), Vec::from_iter((0..32).map(|n| (n, size))));
        for _ in 0..1000 {
            model.run(20, &bulk);
            assert_eq!(model.offer(999, 300, Transport::Udp), Some(Outcome::Released));
        }
        model.assert_released(0..1000, 20.0 * 125e3);
    }
}

#[test]
fn a_flood_of_small_flows_leaves_the_bulk_flow_a_part() {
    let mut model = Model::new(&[1e6]);
    for flow in (1..5).cycle().take(10_000) {
        (0..10).for_each(|_| _ = model.offer(flow, 200, Transport::Udp));
        model.run(1, &[(0, 9000)]);
    }
    model.assert_released(0..1000, 1e7);
    assert!(model.released[&0] > 1.5e6, "{:?}", model.released);
}

#[test]
fn only_a_copy_of_what_still_waits_is_discarded() {
    let (mut model, start) = (Model::new(&[1e3]), u32::MAX - 70_000);
    let mut offer = |offset, data| model.offer(0, LARGE, segment(start.wrapping_add(offset), data));
    assert_eq!([offer(0, 60_000), offer(60_000, 60_000), offer(180_000, 60_000)], [None; 3]);
    assert_eq!([offer(0, 1000), offer(100_000, 1000)], [Some(Outcome::Duplicate); 2]);
    assert_eq!(offer(120_000, 60_000), None, "this one was lost on the way");
    model.run(1, &[]);
    assert_eq!(model.offer(0, LARGE, segment(start, 60_000)), None, "and this one after the queue");
}

#[test]
fn an_acknowledgement_waits_only_for_its_own_flow_and_costs_nothing() {
    let mut model = Model::new(&[1e3]);
    assert_eq!([0, 1].map(|flow| model.offer(flow, LARGE, segment(0, 64_000))), [None; 2]);
    assert_eq!(model.offer(0, 52, segment(64_000, 0)), None);
    model.run(1, &[]);
    assert_eq!(model.offer(0, 52, segment(64_000, 0)), Some(Outcome::Released));
    assert_eq!(model.released, [(0, f64::from(LARGE))].into());
}

#[test]
fn udp_that_comes_in_is_bounded_by_delay_and_the_rest_by_memory() {
    for (direction, bound) in [(Direction::In, 2.5e6), (Direction::Out, MAX_CLASS_MEMORY as f64)] {
        let mut model = Model { direction, ..Model::new(&[1e7]) };
        while model.offer(0, LARGE, Transport::Udp) != Some(Outcome::Overflow) {}
        assert!((bound..bound + 1e5).contains(&(model.scheduler.memory as f64)));
        assert_eq!(model.offer(1, LARGE, Transport::Udp), None, "another flow still gets in");
    }
}

#[test]
fn classes_that_fill_the_host_cost_a_modest_neighbour_no_packet() {
    let mut model = Model::new(&[1e3; 7]);
    for flow in (1000..6000).filter(|flow| flow % 1000 < 400) {
        (0..20).for_each(|_| _ = model.offer(flow, LARGE, Transport::Udp));
    }
    assert!(model.scheduler.memory >= MAX_MEMORY);
    let hard_limit = 2 * MAX_CLASS_MEMORY + LARGE as usize;
    assert!(model.scheduler.classes.values().all(|class| class.memory <= hard_limit));
    (0..50).for_each(|_| assert_eq!(model.offer(6000, LARGE, Transport::Udp), None));
}

#[test]
fn no_flow_waits_until_tcp_would_give_up() {
    let mut model = Model::new(&[1e3]);
    (0..20).for_each(|flow| _ = model.offer(flow, LARGE, segment(0, 64_000)));
    model.run(80_000, &[]);
    assert_eq!(model.released.len(), 2);
    model.run(11_000, &[]);
    assert_eq!(model.released.len(), 20);
}

#[test]
fn waiting_packets_follow_a_change_of_limit_and_all_leave_with_the_last() {
    let mut model = Model::new(&[1e6, 1e3]);
    (0..100).for_each(|_| _ = model.offer(1000, LARGE, Transport::Udp));
    model.pass(|scheduler, tokens| scheduler.refresh(|_, _| Some(BucketId(0)), tokens));
    model.run(3000, &[]);
    model.assert_released(0..2000, 3.1e6);
    model.pass(|scheduler, tokens| scheduler.refresh(|_, _| None, tokens));
    assert_eq!(model.released[&1000], 100.0 * f64::from(LARGE));
    assert!(model.scheduler.is_empty() && model.scheduler.memory == 0);
}
