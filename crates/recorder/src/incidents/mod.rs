//! Finds incidents in a host's seconds: a missed target, or a wait far above the usual.
//!
//! `baseline` judges each second of each workflow at each resource. Bad seconds that follow one
//! another make an `episode`, which is an incident once it has lasted.

mod baseline;
mod episode;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tenantry_api::time;
use tenantry_api::v1::{Incident, TargetMiss};
use tenantry_model::{Label, Point, Source, Workflow};
use tenantry_policy::{Resource, Sample};
use tenantry_usage::Span;

use self::baseline::Baselines;
use self::episode::Episode;
use crate::EnforcedLimit;
use crate::blame::Blame;

/// For how long something has to be wrong, with what pauses, and for how long right again.
struct Timing {
    opens_after_ms: u64,
    max_pause_ms: u64,
    ends_after_ms: u64,
}

const OF_WAITS: Timing = Timing { opens_after_ms: 4500, max_pause_ms: 2500, ends_after_ms: 10_000 };
/// A single second misses by chance, and a policy ends most misses within three.
const OF_TARGETS: Timing =
    Timing { opens_after_ms: 1800, max_pause_ms: 500, ends_after_ms: 30_000 };
/// An ongoing incident is published again after this long, or after a tenth of its length.
const MIN_UPDATE_MS: u64 = 5000;
const MAX_UPDATE_MS: u64 = 60_000;
/// When a host is in trouble as a whole, only its longest waits become incidents.
const MAX_ONGOING: usize = 20;
const MAX_TRACKED: usize = 10 * MAX_ONGOING;

/// The victim, and the resource unless it is about a target.
type Key = (Workflow, Option<Label>);

#[derive(Default)]
pub struct Detector {
    baselines: Baselines,
    tracks: BTreeMap<Key, Track>,
    /// The second under way, and what is bad in it.
    span: Span,
    bad: HashMap<Key, Episode>,
    /// The workflows that a policy throttles in it, whose waits are therefore no incidents.
    deferred: Vec<Workflow>,
    /// Those that miss their targets in it.
    missing_targets: Vec<Workflow>,
    /// Time recorded so far, which does not jump with the clock.
    elapsed_ms: u64,
}

struct Track {
    current: Episode,
    /// The latest seconds, if another workflow is their main culprit.
    successor: Option<Episode>,
    bad_at: u64,
    published_at: Option<u64>,
}

impl Detector {
    pub fn begin(&mut self, span: Span, limits: &[EnforcedLimit], misses: &[TargetMiss]) {
        let defers = |limit: &&EnforcedLimit| {
            limit.source == Source::Policy && limit.point != Point::MemoryLow.into()
        };
        self.deferred = limits.iter().filter(defers).map(|it| it.workflow.clone()).collect();
        self.span = span;
        self.elapsed_ms += span.length();
        self.missing_targets.clear();
        for TargetMiss { workflow, backends, target } in misses {
            let Ok(victim) = workflow.parse::<Workflow>() else { continue };
            let chain =
                backends.iter().filter_map(|name| name.parse().ok()).chain([victim.clone()]);
            self.bad.insert(
                (victim.clone(), None),
                Episode::new(span, chain.collect(), target.clone()),
            );
            self.missing_targets.push(victim);
        }
    }

    /// Takes one workflow's wait at one resource, unless that is at a limit of its own.
    pub fn observe(&mut self, resource: &Resource, blame: &Blame) {
        let waiter = &blame.user.workflow;
        if waiter.is_reserved() || self.deferred.iter().any(|it| it.covers(waiter)) {
            return;
        }
        let verdict = self.baselines.judge(resource, blame, self.elapsed_ms);
        for victim in &self.missing_targets {
            let episode = self.bad.get_mut(&(victim.clone(), None));
            if let Some(episode) = episode.filter(|it| it.is_about(waiter)) {
                episode.add_wait(&resource.name, blame, verdict.usual_slowdown);
            }
        }
        if verdict.is_unusual {
            let mut episode = Episode::new(self.span, vec![waiter.clone()], None);
            episode.add_wait(&resource.name, blame, verdict.usual_slowdown);
            episode.usual_p99 = self.baselines.usual_p99(waiter);
            self.bad.insert((waiter.clone(), Some(resource.name.clone())), episode);
        }
    }

    /// Ends the second, and returns the incidents that have begun, grown or ended.
    pub fn finish(&mut self, sample: &Sample, limits: &[EnforcedLimit]) -> Vec<Incident> {
        let host = &sample.host;
        let (now, mut incidents) = (self.elapsed_ms, Vec::new());
        let slowed: HashSet<_> = self.bad.keys().map(|(victim, _)| victim).collect();
        for (server, latencies) in sample.latencies.iter().filter(|it| !slowed.contains(it.0)) {
            self.baselines.add_latencies(server, latencies, now);
        }
        self.baselines.prune(now);
        let mut bad = Vec::from_iter(self.bad.drain());
        bad.sort_by(|a, b| {
            a.0.1.is_some().cmp(&b.0.1.is_some()).then(b.1.wait().total_cmp(&a.1.wait()))
        });
        for (key, second) in bad {
            let has_room = self.tracks.len() < MAX_TRACKED;
            match self.tracks.get_mut(&key) {
                Some(track) => incidents.extend(track.extend(second, now, &key, host)),
                None if has_room => {
                    let track =
                        Track { current: second, successor: None, bad_at: now, published_at: None };
                    self.tracks.insert(key, track);
                }
                None => {}
            }
        }

        let mut ongoing = self.ongoing();
        let with_targets =
            self.tracks.iter().filter(|((_, at), it)| at.is_none() && it.published_at.is_some());
        let with_targets: Vec<_> =
            with_targets.map(|(_, track)| track.current.chain.clone()).collect();
        let mut tracks = Vec::from_iter(std::mem::take(&mut self.tracks));
        tracks.sort_by(|a, b| b.1.current.wait().total_cmp(&a.1.current.wait()));
        for (key, mut track) in tracks {
            track.current.add_limits(limits, self.span.seconds());
            let timing = if key.1.is_some() { &OF_WAITS } else { &OF_TARGETS };
            let calm_ms = now - track.bad_at;
            let is_due = match track.published_at {
                Some(_) if calm_ms >= timing.ends_after_ms => {
                    incidents.push(track.end(&key, host));
                    continue;
                }
                Some(at) => {
                    now >= at + (track.current.bad_ms / 10).clamp(MIN_UPDATE_MS, MAX_UPDATE_MS)
                }
                None if calm_ms > timing.max_pause_ms => continue,
                // A missed target tells of its workflow's waits already.
                None if key.1.is_some()
                    && with_targets.iter().flatten().any(|it| it.covers(&key.0)) =>
                {
                    continue;
                }
                None => {
                    let has_room =
                        ongoing < MAX_ONGOING || (key.1.is_none() && ongoing < 2 * MAX_ONGOING);
                    has_room && track.current.bad_ms >= timing.opens_after_ms
                }
            };
            if is_due {
                ongoing += usize::from(track.published_at.replace(now).is_none());
                incidents.push(track.current.describe(&key, host, true));
            }
            self.tracks.insert(key, track);
        }
        incidents
    }

    pub fn ongoing(&self) -> usize {
        self.tracks.values().filter(|track| track.published_at.is_some()).count()
    }

    pub fn end(self, host: &Label) -> Vec<Incident> {
        let published = self.tracks.into_iter().filter(|(_, track)| track.published_at.is_some());
        published.map(|(key, track)| track.end(&key, host)).collect()
    }
}

impl Track {
    /// Adds a bad second. If a new culprit has taken over for long enough, or the clock has jumped,
    /// this returns the incident that ends with that.
    fn extend(&mut self, second: Episode, now: u64, key: &Key, host: &Label) -> Option<Incident> {
        let last = self.successor.as_ref().unwrap_or(&self.current).span.end;
        let expected_end = last + (now - std::mem::replace(&mut self.bad_at, now));
        if second.span.end.abs_diff(expected_end) > OF_WAITS.ends_after_ms {
            self.absorb_successor();
            return self.begin_anew(second, key, host);
        }
        let is_like = |other: &Episode| other.main_culprit() == second.main_culprit();
        match &mut self.successor {
            Some(successor) if is_like(successor) => successor.absorb(second),
            _ => {
                self.absorb_successor();
                match self.published_at.is_none()
                    || is_like(&self.current)
                    || self.current.has_culprit_of(&second)
                {
                    true => self.current.absorb(second),
                    false => self.successor = Some(second),
                }
            }
        }
        let successor = self.successor.take_if(|it| it.bad_ms >= OF_WAITS.opens_after_ms)?;
        self.begin_anew(successor, key, host)
    }

    fn begin_anew(&mut self, episode: Episode, key: &Key, host: &Label) -> Option<Incident> {
        let ended = std::mem::replace(&mut self.current, episode);
        self.published_at.take().map(|_| ended.describe(key, host, false))
    }

    fn absorb_successor(&mut self) {
        if let Some(successor) = self.successor.take() {
            self.current.absorb(successor);
        }
    }

    fn end(mut self, key: &Key, host: &Label) -> Incident {
        self.absorb_successor();
        self.current.describe(key, host, false)
    }
}

/// When an incident was, unless its times cannot be read.
pub fn incident_span(incident: &Incident) -> Option<Span> {
    let [start, end] = [&incident.from, &incident.to].map(|text| time::unix_ms(text));
    Some(Span { start: start?, end: end? }).filter(|span| span.length() > 0)
}

/// The last version of each incident, the latest to begin first.
pub fn latest_versions(versions: Vec<Incident>) -> Vec<Incident> {
    let mut latest: HashMap<String, Incident> = HashMap::default();
    latest.extend(versions.into_iter().map(|version| (version.id.clone(), version)));
    let mut incidents = Vec::from_iter(latest.into_values());
    incidents.sort_by(|a, b| (&b.from, &b.id).cmp(&(&a.from, &a.id)));
    incidents
}

#[cfg(test)]
mod tests;
