//! The status of a limit on memory, in words for the operator.

use tenantry_api::v1::Enforcement;
use tenantry_model::{Point, Unit};

use super::planner::memory_ceiling::Shortfall;
use super::status::{Inputs, Status, joined, mechanism, of_owner};
use super::targets::Limit;
use crate::overrides::files;
use crate::overrides::settings::{Setting, Target};

impl Inputs<'_> {
    pub(super) fn memory_status(&self, limit: &Limit) -> Option<Status> {
        let id = limit.share.limit;
        let setting = if limit.share.point == Point::MemoryLow {
            Setting::MemoryLow
        } else {
            Setting::MemoryHigh
        };
        let state = self.memory.state_of(id)?;
        let mut parts =
            Vec::from_iter(self.memory.parts_of(id).filter_map(|(target, bytes, ceiling)| {
                Some((&**target, bytes, ceiling, self.applier.state(target)?))
            }));
        parts.sort_by_key(|(target, ..)| *target);

        let too_many = state.is_truncated.then(|| "the limits cover too many cgroups".into());
        let failed = parts.iter().find_map(|(.., state)| state.failure.clone());
        let unset = parts.iter().find_map(|&(target, _, ceiling, _)| {
            let is_read = ceiling.reading.is_some() || self.applier.is_pending(target);
            (!is_read).then(|| lacks_controller(target))?
        });
        let shortfall = state.shortfall.map(|(target, why)| describe(target, why));
        let owners =
            parts.iter().find_map(|&(it, bytes, _, state)| of_owner(it, setting, bytes, state));
        let unaccounted =
            state.unaccounted.filter(|target| target.unit().is_none()).map(|target| {
                format!(
                    "{:?} had no memory controller, so what it took earlier is not counted",
                    target.dir()
                )
            });
        let mut mechanisms = Vec::from_iter(parts.iter().filter_map(|it| mechanism(it.0, setting)));
        mechanisms.sort_unstable();
        mechanisms.dedup();
        let enforcement = Enforcement {
            limit: id,
            demand: state.demand.rate(),
            least: state.least,
            failure: limit.failure.clone().or(too_many).or(failed).or(unset).or(shortfall),
            caveat: joined(owners.into_iter().chain(unaccounted), "; "),
            mechanism: joined(mechanisms.into_iter().map(String::from), ", "),
            ..Enforcement::default()
        };
        Some(Status { enforcement, ..Status::default() })
    }
}

/// systemd accepts a property whether or not the kernel gets it.
fn lacks_controller(target: &Target) -> Option<String> {
    let unit = target.unit().filter(|_| files::exists(target))?;
    (!target.file(Setting::MemoryHigh).exists()).then(|| format!("{unit} has no memory controller"))
}

fn describe(target: &Target, shortfall: Shortfall) -> String {
    // The text is reported whenever it changes, so it has two digits.
    let size = |bytes: f64| {
        let unit = 2f64.powf((bytes.max(1.0).log2() - 5.0).floor());
        Unit::Size.show((bytes / unit).round() * unit)
    };
    let dir = target.dir();
    match shortfall {
        Shortfall::Unreclaimable(bytes) => format!(
            "it has yielded, since about {} in {dir:?} cannot be reclaimed; that is anonymous, shared or locked memory that cannot go to swap",
            size(bytes)
        ),
        Shortfall::Stuck => format!("it has yielded, since reclaim makes no progress in {dir:?}"),
        Shortfall::Growing => format!("it is lifted while the anonymous memory in {dir:?} grows"),
        Shortfall::Swapping => {
            "it is lifted for a minute, since memory was being swapped in".into()
        }
        Shortfall::Lowering(bytes) => {
            format!("it is being lowered in steps, and {dir:?} is at about {}", size(bytes))
        }
    }
}
