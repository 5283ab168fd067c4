//! One workflow that is throttled at one resource.

use crate::{Resource, Seconds, Spec, User};

/// A rate holds a culprit back, at least in its bursts, if it uses this part of it.
pub const IN_USE: f64 = 0.25;
/// A low priority does, if the culprit has this many threads runnable.
const RUNNABLE: f64 = 0.05;
/// What is left of its peak use after each reading in which it is active.
const USE_DECAY: f64 = 0.95;
/// Its cost stays within this factor of what is measured.
const COST_DRIFT: f64 = 4.0;
/// A culprit that gets less than its floor, and waits this long in each second, is starved. It then
/// has normal priority for a while.
const STARVED_WAIT: f64 = 0.5;
const STARVED_FOR: Seconds = 10.0;

#[derive(Clone)]
pub struct Culprit {
    pub has_low_priority: bool,
    /// Until when it has normal priority and only its floor.
    pub starved_until: Option<Seconds>,
    /// The part of the wait that it caused.
    pub blame: f64,
    pub held_back_at: Seconds,
    /// Its load for each unit of its rate when it became a culprit, where the capacity is unknown.
    /// Work is often batched less at a low rate, so the load there says little of what is left.
    pub cost: Option<f64>,
    /// The largest part of its rate that it has used lately.
    pub peak_use: f64,
    /// The most load seen beside it, of which its floor is a part.
    reference: f64,
    /// Its level stays above this, since a lower one has done harm.
    pub min_level: f64,
}

impl Culprit {
    pub fn new(resource: &Resource, user: &User, spec: Spec, blame: f64, now: Seconds) -> Self {
        Self {
            // At a low priority a workflow can be promised nothing.
            has_low_priority: resource.has_priority && !user.is_tenant && spec.floor.is_none(),
            starved_until: None,
            blame,
            held_back_at: now,
            cost: user.cost().filter(|_| resource.known_capacity().is_none()),
            peak_use: 1.0,
            reference: resource.load_near(user),
            min_level: 0.0,
        }
    }

    pub fn load(&self, user: Option<&User>) -> f64 {
        user.map_or(0.0, |user| self.cost.map_or(user.load, |cost| cost * user.rate()))
    }

    /// Its floor as a load, among so many culprits.
    pub fn floor(&self, spec: Spec, throttled: usize) -> f64 {
        spec.floor_among(throttled) * self.reference
    }

    /// Notes the part of its rate that it has used. One that is idle may be as busy again at once.
    pub fn note_use(&mut self, used: f64) {
        if used > 0.0 {
            self.peak_use = used.max(USE_DECAY * self.peak_use).min(1.0);
        }
    }

    /// Records what it did, if anything, under this `level`.
    pub fn observe(
        &mut self,
        seen: Option<(&Resource, &User)>,
        level: f64,
        spec: Spec,
        throttled: usize,
        now: Seconds,
    ) {
        let user = seen.map(|(_, user)| user);
        if let Some((resource, user)) = seen {
            self.reference = self.reference.max(resource.load_near(user));
        }
        if let Some(cost) = user.and_then(User::cost) {
            self.cost = self.cost.map(|old| old.clamp(cost / COST_DRIFT, cost * COST_DRIFT));
        }
        let [load, in_flight] = user.map_or([0.0; 2], |user| [user.load, user.in_flight()]);
        if self.load(user) >= IN_USE * level * spec.weight
            || (self.has_low_priority && in_flight >= RUNNABLE)
            || self.starved_until.is_some()
        {
            self.held_back_at = now;
        }
        let was_starved = self.starved_until.take_if(|until| now >= *until).is_some();
        let is_starved = load < self.floor(spec, throttled) && in_flight - load > STARVED_WAIT;
        if self.has_low_priority && is_starved && !was_starved {
            self.starved_until.get_or_insert(now + STARVED_FOR);
        }
    }
}
