//! Runs experiments, and writes each one's data and plot. It fails if a figure misses its target.

mod plot;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use tenantry_tests::experiments::{ALL, Extent, Figure};

#[derive(Parser)]
#[command(bin_name = "cargo xtask experiment")]
struct Options {
    #[arg(value_parser = PossibleValuesParser::new(ALL.iter().map(|(name, _)| name).chain(&["all"])))]
    name: String,
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    #[arg(long)]
    into: PathBuf,
}

fn main() -> anyhow::Result<ExitCode> {
    let (options, mut is_met) = (Options::parse(), true);
    for (name, run) in ALL.iter().filter(|(name, _)| [name, "all"].contains(&&*options.name)) {
        println!("\n== {name}");
        let outcome = run(Extent::Full(options.runs.into()));
        println!("{}\n{}", outcome.title, table::of(&outcome));
        for (kind, text) in
            [("json", serde_json::to_string(&outcome)?), ("svg", plot::draw(&outcome)?)]
        {
            let file = options.into.join(name).with_extension(kind);
            std::fs::write(&file, text)
                .with_context(|| format!("cannot write {}", file.display()))?;
            println!("Wrote {}", file.display());
        }
        is_met &= outcome.under_policy().flat_map(|run| &run.figures).all(Figure::is_met);
    }
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
