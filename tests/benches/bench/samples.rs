//! One figure from several rounds.

use std::fmt;

use tenantry_tests::median;

/// In the order of the rounds.
pub struct Samples(Vec<f64>);

/// Each round measures all `N` in turn, so that a drift in the machine's speed hits them alike.
pub fn rounds<const N: usize>(count: usize, round: impl FnMut(usize) -> [f64; N]) -> [Samples; N] {
    let all: Vec<_> = (0..count).map(round).collect();
    std::array::from_fn(|at| Samples(all.iter().map(|figures| figures[at]).collect()))
}

impl Samples {
    /// Combines the figures of the same round.
    pub fn with(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(own, other)| combine(*own, *other)).collect())
    }

    pub fn over(&self, other: &Self) -> Self {
        self.with(other, |own, other| own / other)
    }

    pub fn median(&self) -> f64 {
        median(&self.0)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let figures = || self.0.iter().copied();
        let [least, most] = [figures().min_by(f64::total_cmp), figures().max_by(f64::total_cmp)]
            .map(|it| it.expect("a round"));
        let (median, digits) = (self.median(), f.precision().unwrap_or(2));
        write!(f, "{median:.digits$} ({least:.digits$} to {most:.digits$})")
    }
}
