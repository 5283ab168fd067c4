//! The `main` of a job that is a program of its own.

use anyhow::Result;
use clap::Parser;

use crate::api::define;
use crate::submit::{self, Options, Program};
use crate::{Job, Settings, builtin};

/// Submits this program as a MapReduce job, and waits for that
#[derive(Parser)]
#[command(args_override_self = true)]
struct Arguments {
    #[command(flatten)]
    options: Options,
}

/// The whole of a job's `main`. From a shell, this reads the options of `tenantry job streaming` that
/// are not about commands, submits the program and follows the job. In a container, it does that
/// container's part. `make` is called in both, with the job's settings.
pub fn run<J: Job>(make: impl Fn(&Settings) -> Result<J>) -> Result<()> {
    let define = |settings: &Settings| define(make(settings)?, settings);
    let words: Vec<String> = std::env::args().collect();
    if let Some(outcome) = builtin::run_role(&words[1..], &define) {
        return outcome;
    }
    let Arguments { options } = submit::parse(words);
    let name =
        std::env::current_exe()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    options.run(options.settings(&name), Program::This, &define)
}
