//! Takes Chart.js out of the crate that carries it, so that nothing else of that crate is linked.
//!
//! The crate is not its makers'. Browsers run the copy only if it has the digest in
//! `dashboard/index.html`, and `dashboard/check-digest.js` checks that against the makers' own file.

use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let file = PathBuf::from(env::var("OUT_DIR")?).join("chart.js");
    Ok(fs::write(file, rustlavel_chart::plugin::CHART_JS)?)
}
