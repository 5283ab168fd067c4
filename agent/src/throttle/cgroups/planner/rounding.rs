//! Rounds the CPU quotas of systemd's units, which are whole percent, so that they keep their sum.
//!
//! Rounded one by one, equal shares would all err in the same direction: ten pods under a limit
//! of 0.15 cores would get 0.2.

/// Shares below one percent are left to the executor, which raises them to that.
pub fn to_whole_percent<'a>(cores: impl Iterator<Item = &'a mut f64>) {
    let percent = |cores: f64| cores * 100.0;
    let mut shares = Vec::from_iter(cores.filter(|cores| percent(**cores) >= 1.0));
    // The largest remainders are rounded up. Equal ones keep their order, so no quota flaps.
    shares.sort_by(|a, b| percent(**b).fract().total_cmp(&percent(**a).fract()));
    let spare = shares.iter().map(|cores| percent(**cores).fract()).sum::<f64>().round() as usize;
    for (rank, cores) in shares.into_iter().enumerate() {
        *cores = (percent(*cores).floor() + f64::from(rank < spare)) / 100.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded<const N: usize>(mut cores: [f64; N]) -> [f64; N] {
        to_whole_percent(cores.iter_mut());
        cores
    }

    #[test]
    fn shares_keep_their_sum_and_move_by_less_than_a_percent() {
        assert_eq!(rounded([0.075; 2]), [0.08, 0.07]);
        assert_eq!(rounded([0.014; 5]), [0.02, 0.02, 0.01, 0.01, 0.01]);
        assert_eq!(rounded([0.102, 0.001, 0.397]), [0.1, 0.001, 0.4]);
    }

    #[test]
    fn whole_percentages_stay_as_they_are() {
        assert_eq!(rounded([0.29, 0.57, 0.07, 2.0]), [0.29, 0.57, 0.07, 2.0]);
    }
}
