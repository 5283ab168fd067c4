//! What each stage runs, and where.
//!
//! Whatever keeps a check from running, such as a build error, a missing tool or a guest that does
//! not boot, counts as a failure of that check.

use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::tally::Tally;
use super::{Options, Stage, libtest, lint, selection};
use crate::artifacts::{Artifacts, Executable};
use crate::host;
use crate::process::Run;
use crate::provision::{clients, tools};
use crate::vm::{Guest, Job, Series};
use crate::workspace::Workspace;

const HOST_SUITES: [&str; 8] =
    ["kernel", "cli", "meter", "policy", "store", "jobs", "dashboard", "fleet"];

const PLAIN_GUESTS: [Guest; 2] = [
    Guest { kernel: Series::V6_1, systemd: false, hybrid: false },
    Guest { kernel: Series::V6_12, systemd: false, hybrid: false },
];

const SYSTEMD_GUESTS: [Guest; 2] = [
    Guest { kernel: Series::V6_12, systemd: true, hybrid: false },
    Guest { kernel: Series::V6_1, systemd: true, hybrid: true },
];

/// How long one suite may take in one guest, without and with `--full`.
const GUEST_TIME_LIMIT: Duration = Duration::from_secs(20 * 60);
const FULL_GUEST_TIME_LIMIT: Duration = Duration::from_secs(45 * 60);

/// Which of a suite's tests to run.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    All,
    Measuring,
    Others,
}

/// Runs stages, which share one build.
pub struct Runner<'a> {
    workspace: &'a Workspace,
    options: &'a Options,
    build: OnceLock<Result<Artifacts>>,
}

impl<'a> Runner<'a> {
    pub fn new(workspace: &'a Workspace, options: &'a Options) -> Self {
        Self { workspace, options, build: OnceLock::new() }
    }

    pub fn run(&self, stage: Stage) -> Tally {
        or_failure(match stage {
            Stage::Lint => self.lint(),
            Stage::Unit => self.unit(),
            Stage::Host => self.on_host(&HOST_SUITES),
            Stage::Vm => self.in_guests(&PLAIN_GUESTS, &["kernel", "whole_host"]),
            Stage::Systemd => self.in_guests(&SYSTEMD_GUESTS, &["systemd"]),
        })
    }

    fn lint(&self) -> Result<Tally> {
        let filter = self.options.filter.as_deref().unwrap_or_default();
        let mut tally = Tally::default();
        for (name, lint) in lint::ALL.into_iter().filter(|(name, _)| name.contains(filter)) {
            lint::prepare(self.workspace)?;
            announce(name);
            tally.add(name, or_failure(lint(self.workspace).map(|()| Tally::pass())));
        }
        Ok(tally)
    }

    fn unit(&self) -> Result<Tally> {
        let mut tally = Tally::default();
        for binary in self.artifacts()?.unit_tests() {
            tally.add(binary.name(), or_failure(self.unit_binary(binary)));
        }
        announce("documentation tests");
        // Leaving a package out would change the features of dependencies, and compile them again.
        let examples = self
            .workspace
            .cargo()
            .args(["test", "--doc", "--workspace", "--locked", "--no-fail-fast", "--quiet"])
            .args(&self.options.filter)
            .follow()?;
        tally.add("documentation", libtest::doc_results(&examples));
        Ok(tally)
    }

    fn unit_binary(&self, binary: &Executable) -> Result<Tally> {
        let arguments = Vec::from_iter(self.options.filter.clone());
        if !libtest::selects_any(&binary.path, &arguments)? {
            return Ok(Tally::default());
        }
        announce(&format!("unit tests of {}", binary.name()));
        let transcript = Command::new(&binary.path)
            .args(arguments)
            .arg("--quiet")
            .current_dir(binary.package())
            .env("CARGO_MANIFEST_DIR", binary.package())
            .follow()?;
        Ok(libtest::results(&transcript))
    }

    fn on_host(&self, suites: &[&str]) -> Result<Tally> {
        let artifacts = self.artifacts()?;
        let is_usual_run = !self.options.full && self.options.filter.is_none();
        let shared: &[&str] = if is_usual_run { &selection::SIDE_BY_SIDE } else { &[] };
        let tally = Mutex::new(Tally::default());
        let run = |suite: &str, part: Part| {
            let results = or_failure(self.suite(artifacts, suite, None, part));
            tally.lock().unwrap_or_else(PoisonError::into_inner).add(suite, results);
        };
        for suite in suites {
            run(suite, if shared.contains(suite) { Part::Measuring } else { Part::All });
        }
        thread::scope(|threads| {
            shared.iter().for_each(|suite| _ = threads.spawn(move || run(suite, Part::Others)));
        });
        Ok(tally.into_inner()?)
    }

    /// The guests run side by side. Each suite gets a boot of its own, so none sees what another did
    /// to the machine.
    fn in_guests(&self, guests: &[Guest], suites: &[&str]) -> Result<Tally> {
        let artifacts = self.artifacts()?;
        let wanted = |guest: &&Guest| self.options.kernel.is_none_or(|only| only == guest.kernel);
        let tally = Mutex::new(Tally::default());
        let run_in = |guest: Guest| {
            for suite in suites {
                let results = or_failure(self.suite(artifacts, suite, Some(guest), Part::All));
                let mut tally = tally.lock().unwrap_or_else(PoisonError::into_inner);
                tally.add(&format!("{suite} on {}", guest.kernel), results);
            }
        };
        thread::scope(|threads| {
            guests
                .iter()
                .filter(wanted)
                .for_each(|&guest| _ = threads.spawn(move || run_in(guest)));
        });
        Ok(tally.into_inner()?)
    }

    /// Runs an end-to-end suite as root, in `guest` or else on this machine.
    fn suite(
        &self,
        artifacts: &Artifacts,
        name: &str,
        guest: Option<Guest>,
        part: Part,
    ) -> Result<Tally> {
        let (binary, tenantry) = (artifacts.end_to_end(name)?, artifacts.tenantry()?);
        let arguments = self.suite_arguments(guest.map(|guest| guest.kernel), part);
        if !libtest::selects_any(&binary.path, &arguments)? {
            return Ok(Tally::default());
        }
        let transcript = match guest {
            None => {
                announce(&format!("{name} on this machine"));
                if name == "dashboard" {
                    tools::ensure(&[tools::BROWSER])?;
                }
                let clients = ["store", "jobs", "fleet"]
                    .contains(&name)
                    .then(|| clients::ensure(self.workspace, self.options.full))
                    .transpose()?;
                let label = if part == Part::Others { format!("[{name}] ") } else { String::new() };
                host::command(self.workspace, binary, tenantry, clients.as_deref(), &[])?
                    .args(arguments)
                    .follow_as(&label, Duration::MAX)?
            }
            Some(guest) => {
                announce(&format!("{name} on {guest}"));
                let program = binary.path.file_name().unwrap_or_default().to_string_lossy();
                let job = Job {
                    command: [program.into_owned()].into_iter().chain(arguments).collect(),
                    directory: binary.package().to_owned(),
                    tenantry: Some(tenantry.to_owned()),
                    programs: vec![binary.path.clone(), artifacts.workload()?.to_owned()],
                    time_limit: self.guest_time_limit(),
                    label: format!("[{}] ", guest.kernel),
                };
                guest.run(self.workspace, &job)?
            }
        };
        Ok(libtest::results(&transcript))
    }

    fn suite_arguments(&self, guest: Option<Series>, part: Part) -> Vec<String> {
        // One at a time, because tests that measure the machine would disturb each other.
        let fixed = ["--test-threads=1", "--include-ignored", "--color=never"].map(String::from);
        let (only, others): (&[&str], &[&str]) = match part {
            Part::All => (&[], &[]),
            Part::Measuring => (&selection::MEASURING, &[]),
            Part::Others => (&[], &selection::MEASURING),
        };
        let skipped = [&selection::skipped(guest, self.options.full), others].concat();
        let skips = skipped.into_iter().map(|name| format!("--skip={name}"));
        let filters = only.iter().map(|name| name.to_string()).chain(self.options.filter.clone());
        fixed.into_iter().chain(skips).chain(filters).collect()
    }

    fn guest_time_limit(&self) -> Duration {
        if self.options.full { FULL_GUEST_TIME_LIMIT } else { GUEST_TIME_LIMIT }
    }

    /// Builds everything at once, whichever stages run, so that dependencies compile only once.
    fn artifacts(&self) -> Result<&Artifacts> {
        let build = self.build.get_or_init(|| {
            announce("build");
            tools::ensure(&[tools::PRODUCT, tools::TEST_BUILD])?;
            Artifacts::build(self.workspace, &["--workspace", "--all-targets"])
        });
        build.as_ref().map_err(|error| anyhow!("{error:#}"))
    }
}

fn announce(what: &str) {
    println!("== {what}");
}

/// Shows an error in full now, and keeps its first line for the list of failures.
fn or_failure(result: Result<Tally>) -> Tally {
    result.unwrap_or_else(|error| {
        let message = format!("{error:#}");
        eprintln!("error: {message}");
        Tally::failure(message.lines().next().unwrap_or_default())
    })
}
