//! What each stage runs, and where.
//!
//! Whatever keeps a check from running, such as a build error, a missing tool or a guest that does
//! not boot, counts as a failure of that check.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::nextest::Nextest;
use super::summary::Summary;
use super::{Options, Stage, libtest, lint, selection};
use crate::artifacts::Artifacts;
use crate::process::Run;
use crate::provision::{clients, tools};
use crate::vm::{Guest, Job, Series};
use crate::workspace::Workspace;
use crate::{host, image};

const PLAIN_GUESTS: [Guest; 2] = [
    Guest { kernel: Series::V6_1, systemd: false, hybrid: false, containers: false },
    Guest { kernel: Series::V6_12, systemd: false, hybrid: false, containers: false },
];

const SYSTEMD_GUESTS: [Guest; 2] = [
    Guest { kernel: Series::V6_12, systemd: true, hybrid: false, containers: false },
    Guest { kernel: Series::V6_1, systemd: true, hybrid: true, containers: false },
];

/// It runs the container image, in the first of those guests only: its tests need cgroup v2.
const IMAGE_SUITE: &str = "image";

/// How long one suite may take in one guest, without and with `--full`.
const GUEST_TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
const FULL_GUEST_TIME_LIMIT: Duration = Duration::from_secs(90 * 60);

/// Runs stages, which share one build.
pub struct Runner<'a> {
    workspace: &'a Workspace,
    options: &'a Options,
    build: OnceLock<Result<(Artifacts, Nextest)>>,
    /// Set when `unit` has ended, which is the last stage to use Cargo.
    cargo_is_free: OnceLock<()>,
}

impl<'a> Runner<'a> {
    pub fn new(workspace: &'a Workspace, options: &'a Options) -> Self {
        Self { workspace, options, build: OnceLock::new(), cargo_is_free: OnceLock::new() }
    }

    pub fn run(&self, stage: Stage) -> Summary {
        let summary = or_failure(self.provision(stage).and_then(|()| match stage {
            Stage::Lint => self.lint(),
            Stage::Unit => self.unit(),
            Stage::Host => self.on_host(),
            Stage::Vm => self.in_guests(stage, &["kernel", "whole_host"]),
            Stage::Systemd => self.in_guests(stage, &["systemd", IMAGE_SUITE]),
        }));
        if stage == Stage::Unit {
            self.cargo_is_free.get_or_init(|| ());
        }
        summary
    }

    /// Installs and fetches what a stage needs, beginning with what the build is waiting for.
    pub fn provision(&self, stage: Stage) -> Result<()> {
        tools::ensure(&[tools::PRODUCT, tools::TEST_BUILD])?;
        if stage == Stage::Host {
            tools::ensure(&[tools::BROWSER])?;
            clients::ensure(self.workspace, self.options.full)?;
            host::provision(self.workspace, true, &[])?;
        }
        self.guests(stage).iter().try_for_each(|guest| guest.provision(self.workspace))
    }

    fn lint(&self) -> Result<Summary> {
        let filter = self.options.filter.as_deref().unwrap_or_default();
        let mut summary = Summary::default();
        for (name, lint) in lint::ALL.into_iter().filter(|(name, _)| name.contains(filter)) {
            lint::prepare(self.workspace)?;
            // With Cargo's lock, it would keep the guests from starting. They need to be first, since
            // they wait a lot and take longest.
            if name == lint::CLIPPY && self.options.selects(Stage::Unit) {
                self.cargo_is_free.wait();
            }
            announce(name);
            summary.add(name, or_failure(lint(self.workspace).map(|()| Summary::pass())));
        }
        Ok(summary)
    }

    fn unit(&self) -> Result<Summary> {
        let (_, nextest) = self.build()?;
        announce("unit tests");
        let command = self.workspace.command(&nextest.program);
        let mut summary = or_failure(nextest.run(command, "unit", self.options.filter.as_deref()));
        announce("documentation tests");
        // Leaving a package out would change the features of dependencies, and compile them again.
        let examples = self
            .workspace
            .cargo()
            .args(["test", "--doc", "--workspace", "--locked", "--no-fail-fast", "--quiet"])
            .args(&self.options.filter)
            .follow()?;
        summary.add("documentation", libtest::doc_results(&examples));
        Ok(summary)
    }

    fn on_host(&self) -> Result<Summary> {
        let (artifacts, nextest) = self.build()?;
        announce("end-to-end tests on this machine");
        let (tenantry, clients) =
            (artifacts.tenantry()?, clients::ensure(self.workspace, self.options.full)?);
        let command =
            host::command(self.workspace, &nextest.program, tenantry, Some(&clients), &[])?;
        let profile = if self.options.full { "host-full" } else { "host" };
        nextest.run(command, profile, self.options.filter.as_deref())
    }

    fn guests(&self, stage: Stage) -> Vec<Guest> {
        let all: &[Guest] = match stage {
            Stage::Vm => &PLAIN_GUESTS,
            Stage::Systemd => &SYSTEMD_GUESTS,
            Stage::Lint | Stage::Unit | Stage::Host => &[],
        };
        let is_wanted = |guest: &Guest| self.options.kernel.is_none_or(|only| only == guest.kernel);
        // Only slow tests run containers.
        let containers = stage == Stage::Systemd && self.options.full;
        all.iter().copied().filter(is_wanted).map(|guest| Guest { containers, ..guest }).collect()
    }

    /// The guests run side by side. Each suite gets a boot of its own, so none sees what another did
    /// to the machine.
    fn in_guests(&self, stage: Stage, suites: &[&str]) -> Result<Summary> {
        let (artifacts, _) = self.build()?;
        Ok(Summary::of_parallel(&self.guests(stage), |&guest| {
            let mut summary = Summary::default();
            for suite in suites.iter().filter(|suite| **suite != IMAGE_SUITE || !guest.hybrid) {
                summary.add(suite, or_failure(self.in_guest(artifacts, suite, guest)));
            }
            (guest.kernel.to_string(), summary)
        }))
    }

    fn in_guest(&self, artifacts: &Artifacts, suite: &str, guest: Guest) -> Result<Summary> {
        let binary = artifacts.end_to_end(suite)?;
        // One at a time, because each has the whole guest audited when it ends.
        let fixed = ["--test-threads=1", "--include-ignored", "--color=never"].map(String::from);
        let skipped = selection::skipped(guest.kernel, self.options.full);
        let skips = skipped.into_iter().map(|name| format!("--skip={name}"));
        let arguments: Vec<String> =
            fixed.into_iter().chain(skips).chain(self.options.filter.clone()).collect();
        if !libtest::selects_any(&binary.path, &arguments)? {
            return Ok(Summary::default());
        }
        let mut command = Vec::new();
        if suite == IMAGE_SUITE {
            announce("the container image");
            let archive = image::ensure(self.workspace)?;
            command.extend(["env".into(), format!("{}={}", image::VARIABLE, archive.display())]);
        }
        announce(&format!("{suite} on {guest}"));
        let program = binary.path.file_name().unwrap_or_default().to_string_lossy();
        command.extend([program.into_owned()].into_iter().chain(arguments));
        let job = Job {
            command,
            directory: binary.package().to_owned(),
            tenantry: Some(artifacts.tenantry()?.to_owned()),
            programs: vec![binary.path.clone(), artifacts.workload()?.to_owned()],
            time_limit: if self.options.full { FULL_GUEST_TIME_LIMIT } else { GUEST_TIME_LIMIT },
            label: format!("[{suite} on {}] ", guest.kernel),
        };
        Ok(libtest::results(&guest.run(self.workspace, &job)?))
    }

    /// Builds everything at once, whichever stages run, so that dependencies compile only once.
    fn build(&self) -> Result<&(Artifacts, Nextest)> {
        let build = self.build.get_or_init(|| {
            announce("build");
            // Clippy checks the benchmarks, which no test runs.
            let targets = ["--workspace", "--bins", "--examples", "--tests"];
            let artifacts = Artifacts::build(self.workspace, &targets)?;
            Ok((artifacts, Nextest::list(self.workspace)?))
        });
        build.as_ref().map_err(|error| anyhow!("{error:#}"))
    }
}

fn announce(what: &str) {
    println!("== {what}");
}

/// Shows an error in full now, and keeps its first line for the list of failures.
fn or_failure(result: Result<Summary>) -> Summary {
    result.unwrap_or_else(|error| {
        let message = format!("{error:#}");
        eprintln!("error: {message}");
        Summary::failure(message.lines().next().unwrap_or_default())
    })
}
