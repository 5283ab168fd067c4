//! Max-min fair shares of a limit.

use crate::Demand;

/// The part of a limit that is split evenly whatever the demand. It lets an idle instance show
/// that it is active again, and it is the most that idle instances can waste.
const FLOOR: f64 = 0.02;

/// Shares that add up to `limit`. No instance gets more than it wants while another gets less, and
/// none gets nothing.
pub fn split(limit: f64, demands: &[Demand]) -> Vec<f64> {
    let floor = limit * FLOOR / demands.len() as f64;
    fill(limit, demands.iter().map(|demand| demand.rate().max(floor)).collect())
}

/// Like [`split`], for throttles that give no sign of a waiting request. Behind a mere floor, one
/// large request would wait for minutes unseen. So the busy instances share all of `limit`, and
/// each idle one stands by with `standby` on top, until it is seen to be busy.
pub fn split_with_standby(limit: f64, demands: &[Demand], standby: f64) -> Vec<f64> {
    let busy: Vec<Demand> = demands.iter().copied().filter(|d| *d != Demand::IDLE).collect();
    let mut shares = split(limit, &busy).into_iter();
    let share = |demand: &Demand| (*demand != Demand::IDLE).then(|| shares.next()).flatten();
    demands.iter().map(share).map(|share| share.unwrap_or(standby)).collect()
}

/// Like [`split`], for a size of which each instance holds some that it cannot give back. Each gets
/// its floor first, or its proportion if the floors do not fit.
pub fn split_above(limit: f64, floors: &[f64], demands: &[Demand]) -> Vec<f64> {
    let least: f64 = floors.iter().sum();
    if least >= limit {
        return floors.iter().map(|floor| floor * (limit / least)).collect();
    }
    let beyond = |(demand, floor): (&Demand, &f64)| Demand::of(demand.rate() - floor);
    let shares = split(limit - least, &Vec::from_iter(demands.iter().zip(floors).map(beyond)));
    shares.into_iter().zip(floors).map(|(share, floor)| share + floor).collect()
}

/// Serves the smallest wants first, then spreads what nobody wants evenly.
fn fill(limit: f64, mut wants: Vec<f64>) -> Vec<f64> {
    let mut order: Vec<usize> = (0..wants.len()).collect();
    order.sort_by(|a, b| wants[*a].total_cmp(&wants[*b]));
    let mut left = limit;
    for (served, &index) in order.iter().enumerate() {
        wants[index] = wants[index].min(left / (order.len() - served) as f64);
        left -= wants[index];
    }
    let spare = left / wants.len() as f64;
    wants.into_iter().map(|share| share + spare).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What instances with these demands end up using, round after round under one limit.
    fn settle(limit: f64, demands: &[f64]) -> Vec<f64> {
        let mut shares = split(limit, &vec![Demand::IDLE; demands.len()]);
        for _ in 0..3 {
            let observe = |(wanted, share): (&f64, &f64)| {
                Demand::observed(wanted.min(*share), *share, wanted > share)
            };
            shares = split(limit, &demands.iter().zip(&shares).map(observe).collect::<Vec<_>>());
        }
        demands.iter().zip(shares).map(|(wanted, share)| wanted.min(share)).collect()
    }

    #[test]
    fn two_nodes_that_want_90_and_5_of_100_both_get_it() {
        assert_eq!(settle(100.0, &[90.0, 5.0]), [90.0, 5.0]);
    }

    #[test]
    fn under_overload_the_sum_is_the_limit() {
        assert_eq!(settle(100.0, &[900.0, 70.0]), [50.0, 50.0]);
    }

    #[test]
    fn idle_instances_cost_a_busy_one_no_more_than_the_floor() {
        let mut demands = vec![0.0; 1000];
        demands[7] = 500.0;
        assert!(settle(100.0, &demands)[7] >= 98.0);
    }

    #[test]
    fn standby_takes_nothing_from_the_busy() {
        let demands = [Demand::UNBOUNDED, Demand::IDLE, Demand::UNBOUNDED];
        assert_eq!(split_with_standby(100.0, &demands, 33.0), [50.0, 33.0, 50.0]);
    }

    fn demand() -> impl Strategy<Value = Demand> {
        prop_oneof![Just(Demand::IDLE), Just(Demand::UNBOUNDED), (0.0..1e3).prop_map(Demand::of)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn shares_are_fair_and_fill_the_limit_and_starve_nobody(
            limit in 0.01..1e4,
            demands in prop::collection::vec(demand(), 1..50),
        ) {
            let shares = split(limit, &demands);
            let slack = limit * 1e-9;
            prop_assert!((shares.iter().sum::<f64>() - limit).abs() < slack);
            let largest = shares.iter().copied().fold(0.0, f64::max);
            for (share, demand) in shares.iter().zip(&demands) {
                prop_assert!(*share + slack >= limit * FLOOR / demands.len() as f64);
                prop_assert!(*share + slack >= demand.rate().min(largest));
            }
        }
    }
}
