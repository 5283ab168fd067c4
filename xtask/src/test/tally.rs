//! The running count of a test run, and the lines that end it.

use std::fmt;

/// How many checks passed, which failed, and how many were skipped.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub passed: usize,
    pub failed: Vec<String>,
    pub skipped: usize,
}

impl Tally {
    /// A tally of one pass.
    pub fn pass() -> Self {
        Self { passed: 1, ..Self::default() }
    }

    /// A tally of one failure.
    pub fn failure(what: impl Into<String>) -> Self {
        Self { failed: vec![what.into()], ..Self::default() }
    }

    /// Whether any check ran. A skipped one did not.
    pub fn ran_any(&self) -> bool {
        self.passed > 0 || !self.failed.is_empty()
    }

    /// Adds `other`, noting `place` before the name of each of its failures.
    pub fn add(&mut self, place: &str, other: Self) {
        self.passed += other.passed;
        self.skipped += other.skipped;
        self.failed.extend(other.failed.iter().map(|name| format!("{place}: {name}")));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.failed.is_empty() {
            writeln!(formatter, "Failed:")?;
            for name in &self.failed {
                writeln!(formatter, "  {name}")?;
            }
            writeln!(formatter)?;
        }
        let Self { passed, failed, skipped } = self;
        write!(formatter, "{passed} passed, {} failed, {skipped} skipped", failed.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_report_places_each_failure_and_ends_with_the_totals() {
        let mut total = Tally::pass();
        total.add("host", Tally { passed: 2, failed: vec!["disk".into()], skipped: 4 });
        assert_eq!(total.to_string(), "Failed:\n  host: disk\n\n3 passed, 1 failed, 4 skipped");
    }
}
