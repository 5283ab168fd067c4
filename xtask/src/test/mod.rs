//! `cargo xtask test`: runs the stages, carries on after failures, and totals the results.

mod libtest;
mod lint;
mod nextest;
mod selection;
mod stages;
mod summary;

use std::process::ExitCode;
use std::thread;
use std::time::Instant;

use clap::ValueEnum;

use self::stages::Runner;
use self::summary::Summary;
use crate::vm::{self, Series};
use crate::workspace::Workspace;

/// Which tests to run.
#[derive(clap::Args)]
pub struct Options {
    /// Also run the end-to-end tests that have `slow_` in their path
    #[arg(long)]
    full: bool,
    /// Run only these stages
    #[arg(long, value_name = "STAGE,...", value_delimiter = ',')]
    only: Vec<Stage>,
    /// Boot only this kernel in the `vm` and `systemd` stages
    #[arg(long, value_name = "SERIES")]
    kernel: Option<Series>,
    /// Run only the tests and lints whose name contains this
    filter: Option<String>,
}

impl Options {
    fn selects(&self, stage: Stage) -> bool {
        self.only.is_empty() || self.only.contains(&stage)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stage {
    /// Formatters and linters for Rust, C, shell, JavaScript, Java and Python
    Lint,
    /// Unit and documentation tests, without privileges
    Unit,
    /// End-to-end tests as root on this machine
    Host,
    /// End-to-end tests in a guest of each kernel
    Vm,
    /// End-to-end tests in guests that run systemd
    Systemd,
}

impl Stage {
    /// Whether other work on this machine would disturb what its tests measure.
    fn needs_quiet(self) -> bool {
        match self {
            Self::Lint | Self::Unit => false,
            Self::Host => true,
            Self::Vm | Self::Systemd => vm::kvm_is_usable(),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

/// Runs the tests that `options` select. The last line printed is the total.
pub fn run(workspace: &Workspace, options: &Options) -> ExitCode {
    let runner = Runner::new(workspace, options);
    let stages = Stage::value_variants().iter().copied().filter(|&stage| options.selects(stage));
    let (in_order, side_by_side): (Vec<Stage>, Vec<Stage>) =
        stages.partition(|it| it.needs_quiet());
    let run = |stage: Stage| {
        let started = Instant::now();
        let mut summary = runner.run(stage);
        if options.filter.is_none() && !summary.ran_any() {
            summary.failed.push("ran no tests".into());
        }
        println!("== {} took {} s", stage.name(), started.elapsed().as_secs());
        (stage.name(), summary)
    };

    let mut total = thread::scope(|threads| {
        // Downloads overlap with the build. A stage that lacks something tries again, and says why it failed.
        threads.spawn(|| in_order.iter().try_for_each(|&stage| runner.provision(stage)));
        Summary::of_parallel(&side_by_side, |&stage| run(stage))
    });
    for (name, summary) in in_order.iter().copied().map(run) {
        total.add(&name, summary);
    }
    // A mistyped filter must not look like success.
    if let Some(filter) = options.filter.as_ref().filter(|_| !total.ran_any()) {
        total.failed.push(format!("no test that ran matches `{filter}`"));
    }
    println!("\n{total}");
    if total.failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
