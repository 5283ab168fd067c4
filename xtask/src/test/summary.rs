//! The totals of a test run, and the lines that print them.

use std::process::ExitStatus;
use std::{fmt, panic, thread};

/// How many checks passed, which failed, and how many were skipped.
#[derive(Debug, Default, PartialEq)]
pub struct Summary {
    pub passed: usize,
    pub failed: Vec<String>,
    pub skipped: usize,
}

impl Summary {
    /// A summary of one pass.
    pub fn pass() -> Self {
        Self { passed: 1, ..Self::default() }
    }

    /// A summary of one failure.
    pub fn failure(what: impl Into<String>) -> Self {
        Self { failed: vec![what.into()], ..Self::default() }
    }

    /// Runs `job` for all `items` at once. Each returns a name for its failures, and its summary.
    pub fn of_parallel<T: Sync>(items: &[T], job: impl Fn(&T) -> (String, Self) + Sync) -> Self {
        thread::scope(|threads| {
            let running: Vec<_> = items.iter().map(|item| threads.spawn(|| job(item))).collect();
            let mut total = Self::default();
            for thread in running {
                let (place, summary) = thread.join().unwrap_or_else(|it| panic::resume_unwind(it));
                total.add(&place, summary);
            }
            total
        })
    }

    /// A bad exit status is a failure even if no test is reported as failed.
    pub fn with_exit_status(mut self, status: ExitStatus) -> Self {
        if !status.success() && self.failed.is_empty() {
            self.failed.push(format!("ended badly ({status})"));
        }
        self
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

impl fmt::Display for Summary {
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
        let mut total = Summary::pass();
        total.add("host", Summary { passed: 2, failed: vec!["disk".into()], skipped: 4 });
        assert_eq!(total.to_string(), "Failed:\n  host: disk\n\n3 passed, 1 failed, 4 skipped");
    }
}
