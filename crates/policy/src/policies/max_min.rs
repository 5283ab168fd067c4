//! Progressive filling: weighted max-min fairness over one resource or several.

/// A workflow whose loads all grow and shrink together.
#[derive(Clone, Debug)]
pub struct Claim {
    pub weight: f64,
    /// Its present load on each resource.
    pub loads: Vec<f64>,
    /// The most that it would multiply them by.
    pub demand: f64,
}

/// What a claim gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocation {
    /// The factor on its loads.
    pub scale: f64,
    /// The resource that ran out, unless it got all that it wants.
    pub stopped_by: Option<usize>,
}

impl Claim {
    /// Its largest share of any resource.
    pub fn dominant_share(&self, capacities: &[f64]) -> f64 {
        self.loads.iter().zip(capacities).map(|(load, all)| load / all).fold(0.0, f64::max)
    }
}

/// Raises every claim's dominant share of the `capacities` at the pace of its weight, until it has
/// all that it wants or one of its resources has given out its budget.
pub fn fill(claims: &[Claim], budgets: &[f64], capacities: &[f64]) -> Vec<Allocation> {
    let pace = |claim: &Claim| claim.weight / claim.dominant_share(capacities);
    let paces: Vec<f64> = claims.iter().map(pace).collect();
    let satisfied_at = |at: usize| claims[at].demand / paces[at];
    let mut portions = vec![Allocation { scale: 1.0, stopped_by: None }; claims.len()];
    let mut rising: Vec<_> = (0..claims.len()).filter(|at| paces[*at].is_finite()).collect();
    let mut left = budgets.to_vec();
    while !rising.is_empty() {
        let runs_out_at = |resource: usize| {
            let speed: f64 = rising.iter().map(|at| paces[*at] * claims[*at].loads[resource]).sum();
            (speed > 0.0).then(|| (left[resource].max(0.0) / speed, resource))
        };
        let first = (0..left.len()).filter_map(runs_out_at).min_by(|a, b| a.0.total_cmp(&b.0));
        let Some((level, resource)) = first else { break };
        // Those who want less leave more, so the resource may last longer than it seemed.
        let any_satisfied = rising.iter().any(|at| satisfied_at(*at) <= level);
        rising.retain(|&at| {
            portions[at] = match any_satisfied {
                true if satisfied_at(at) <= level => {
                    Allocation { scale: claims[at].demand, stopped_by: None }
                }
                false if claims[at].loads[resource] > 0.0 => {
                    Allocation { scale: level * paces[at], stopped_by: Some(resource) }
                }
                _ => return true,
            };
            let taken = claims[at].loads.iter().map(|load| load * portions[at].scale);
            left.iter_mut().zip(taken).for_each(|(left, taken)| *left -= taken);
            false
        });
    }
    portions
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn scales(claims: &[(f64, &[f64], f64)], capacities: &[f64]) -> Vec<f64> {
        let claim = |&(weight, loads, demand): &(f64, &[f64], f64)| Claim {
            weight,
            loads: loads.into(),
            demand,
        };
        let portions = fill(&claims.iter().map(claim).collect::<Vec<_>>(), capacities, capacities);
        portions.iter().map(|portion| (portion.scale * 1e6).round() / 1e6).collect()
    }

    const ANY: f64 = f64::INFINITY;

    #[test]
    fn small_demands_are_met_and_the_rest_goes_by_weight() {
        let claims: [(f64, &[f64], f64); 3] =
            [(1.0, &[1.0], 1.0), (2.0, &[1.0], ANY), (1.0, &[1.0], ANY)];
        assert_eq!(scales(&claims, &[10.0]), [1.0, 6.0, 3.0]);
    }

    #[test]
    fn dominant_shares_come_out_equal() {
        // Three times 4 of 18, and twice 3 of 9: two thirds each.
        assert_eq!(
            scales(&[(1.0, &[1.0, 4.0], ANY), (1.0, &[3.0, 1.0], ANY)], &[9.0, 18.0]),
            [3.0, 2.0]
        );
    }

    fn claim() -> impl Strategy<Value = Claim> {
        let loads = prop::collection::vec(prop_oneof![Just(0.0), 0.01..2.0], 3);
        (0.1..10.0, loads, prop_oneof![Just(ANY), 0.1..10.0])
            .prop_map(|(weight, loads, demand)| Claim { weight, loads, demand })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_budget_is_exceeded_and_only_an_empty_one_stops_a_claim(
            claims in prop::collection::vec(claim(), 1..20),
            budgets in prop::collection::vec(0.5..5.0, 3),
        ) {
            let portions = fill(&claims, &budgets, &budgets);
            for (resource, budget) in budgets.iter().enumerate() {
                let given = claims.iter().zip(&portions).map(|(claim, got)| claim.loads[resource] * got.scale);
                let used = given.sum::<f64>() / budget;
                prop_assert!(used < 1.0 + 1e-9);
                prop_assert!(used > 1.0 - 1e-9 || portions.iter().all(|got| got.stopped_by != Some(resource)));
            }
        }
    }
}
