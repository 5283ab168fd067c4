//! `cargo xtask test`: runs the stages in order, carries on after failures, and totals the results.

mod libtest;
mod lint;
mod selection;
mod stages;
mod tally;

use std::process::ExitCode;
use std::time::Instant;

use clap::ValueEnum;

use self::stages::Runner;
use self::tally::Tally;
use crate::vm::Series;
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
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

/// Runs the tests that `options` select. The last line printed is the total.
pub fn run(workspace: &Workspace, options: &Options) -> ExitCode {
    let runner = Runner::new(workspace, options);
    let selected = |stage: &&Stage| options.only.is_empty() || options.only.contains(stage);
    let mut total = Tally::default();
    for &stage in Stage::value_variants().iter().filter(selected) {
        let started = Instant::now();
        let mut tally = runner.run(stage);
        if options.filter.is_none() && !tally.ran_any() {
            tally.failed.push("ran no tests".into());
        }
        println!("== {} took {} s", stage.name(), started.elapsed().as_secs());
        total.add(&stage.name(), tally);
    }
    // A mistyped filter must not look like success.
    if let Some(filter) = options.filter.as_ref().filter(|_| !total.ran_any()) {
        total.failed.push(format!("no test that ran matches `{filter}`"));
    }
    println!("\n{total}");
    if total.failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
