//! Which workflows to show when there is no room for all.

use tenantry_api::v1::Culprit;

/// Cores, bytes a second on disks, and bytes a second on the network.
pub type Rates = [f64; 3];

/// A share is of this much at least, so that the only user of an idle resource does not lead.
const NOTABLE: Rates = [0.1, 1e6, 1e6];

/// The most that are named for one wait.
pub const MAX_CULPRITS: usize = 10;

/// Sorts by each row's largest share of a resource, largest first. Equals keep their order.
pub fn sort<T>(rows: &mut [T], rates: impl Fn(&T) -> Rates) {
    let totals: Rates = std::array::from_fn(|resource| {
        rows.iter().map(|row| rates(row)[resource]).sum::<f64>().max(NOTABLE[resource])
    });
    let share = |row: &T| {
        rates(row).into_iter().zip(totals).map(|(rate, total)| rate / total).fold(0.0, f64::max)
    };
    rows.sort_by(|a, b| share(b).total_cmp(&share(a)));
}

/// Largest share first.
pub fn culprits(blame: impl IntoIterator<Item = (impl ToString, f64)>) -> Vec<Culprit> {
    let blame: Vec<_> = blame.into_iter().collect();
    let total = blame.iter().map(|(_, wait)| wait).sum();
    culprits_of(total, blame)
}

/// The same, for a `total` of which a part may be behind nobody that is named.
pub fn culprits_of(
    total: f64,
    blame: impl IntoIterator<Item = (impl ToString, f64)>,
) -> Vec<Culprit> {
    let mut blame: Vec<_> = blame.into_iter().filter(|(_, wait)| *wait > 0.0).collect();
    let total = total.max(blame.iter().map(|(_, wait)| wait).sum());
    blame.sort_by(|a, b| b.1.total_cmp(&a.1));
    blame.truncate(MAX_CULPRITS);
    let culprits = blame.into_iter();
    culprits
        .map(|(name, wait)| Culprit { workflow: name.to_string(), share: wait / total })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_hog_leads_and_the_only_user_of_a_quiet_network_does_not() {
        let mut rows = [
            ("ping", [0.0, 0.0, 100.0]),
            ("web", [1.0, 0.0, 0.0]),
            ("etl", [3.0, 0.0, 0.0]),
            ("backup", [0.1, 5e7, 0.0]),
        ];
        sort(&mut rows, |row| row.1);
        assert_eq!(rows.map(|row| row.0), ["backup", "etl", "web", "ping"]);
    }
}
