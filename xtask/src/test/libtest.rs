//! Reads results from what a libtest binary prints, where nextest cannot run it: in guests, and for
//! documentation tests. Its JSON format is not stable.
//!
//! Only the closing lines of a run are trusted. The lines for single tests are not: whatever a test
//! or its children print lands in the middle of them.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::summary::Summary;
use crate::process::{Run, Transcript};

/// Whether `arguments` select any test of `binary`. Asking needs neither root nor a guest.
pub fn selects_any(binary: &Path, arguments: &[String]) -> Result<bool> {
    let list = Command::new(binary).args(arguments).arg("--list").read()?;
    Ok(list.lines().any(|line| line.ends_with(": test")))
}

/// The results of one binary. Any summary but the last was printed by one of its tests.
pub fn results(transcript: &Transcript) -> Summary {
    match summaries(&transcript.output).pop() {
        Some(summary) => summary.with_exit_status(transcript.status),
        None => Summary::failure(format!("ended without a summary ({})", transcript.status)),
    }
}

/// The results of `cargo test --doc`, which prints a summary for each batch of examples.
pub fn doc_results(transcript: &Transcript) -> Summary {
    let mut total = Summary::default();
    for batch in summaries(&transcript.output) {
        total.add("example", batch);
    }
    total.with_exit_status(transcript.status)
}

fn summaries(output: &str) -> Vec<Summary> {
    let mut summaries = Vec::new();
    let mut names = Vec::new();
    for line in output.lines() {
        // The failed tests are listed, indented, under the last of two such headings.
        if line == "failures:" {
            names.clear();
        } else if let Some(name) = line.strip_prefix("    ") {
            names.push(name);
        } else if let Some(summary) = parse_summary(line, &names) {
            summaries.push(summary);
        }
    }
    summaries
}

/// Parses `test result: FAILED. 3 passed; 1 failed; 0 ignored; ...`.
fn parse_summary(line: &str, names: &[&str]) -> Option<Summary> {
    let (_verdict, counts) = line.strip_prefix("test result: ")?.split_once(". ")?;
    let count = |label: &str| -> Option<usize> {
        counts.split("; ").find_map(|part| part.strip_suffix(label)?.trim_end().parse().ok())
    };
    let name = |index: usize| names.get(index).copied().unwrap_or("an unnamed test").to_owned();
    Some(Summary {
        passed: count("passed")?,
        failed: (0..count("failed")?).map(name).collect(),
        skipped: count("ignored")?,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;

    use super::*;

    const PASSED: &str = "test result: ok. 7 passed; 0 failed; 1 ignored; 0 measured\n";

    fn transcript(output: &str, code: i32) -> Transcript {
        Transcript { output: output.into(), status: ExitStatus::from_raw(code << 8) }
    }

    #[test]
    fn failures_are_named_and_what_they_printed_is_not_counted() {
        let output = format!(
            "failures:\n\n---- disk::slow stdout ----\n    indented\n{PASSED}\n\
             failures:\n    disk::slow\n    net::lossy\n\n\
             test result: FAILED. 3 passed; 2 failed; 0 ignored; 0 measured; 5 filtered out\n"
        );
        let failed = vec!["disk::slow".into(), "net::lossy".into()];
        assert_eq!(results(&transcript(&output, 101)), Summary { passed: 3, failed, skipped: 0 });
    }

    #[test]
    fn a_binary_that_stops_early_fails_even_with_status_zero() {
        assert_eq!(results(&transcript("test a ... ok\ntest b ... ", 0)).failed.len(), 1);
    }

    #[test]
    fn a_bad_status_after_a_good_summary_is_a_failure() {
        let summary = results(&transcript(PASSED, 1));
        assert_eq!((summary.passed, summary.failed.len()), (7, 1));
    }

    #[test]
    fn batches_of_examples_add_up() {
        let summary = doc_results(&transcript(&PASSED.repeat(2), 0));
        assert_eq!(summary, Summary { passed: 14, failed: vec![], skipped: 2 });
    }
}
