//! Generates the journal's records.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut config = prost_build::Config::new();
    config.enum_attribute("Edit.change", "#[derive(derive_more::From)]");
    Ok(config.compile_fds(protox::compile(["edits.proto"], ["proto"])?)?)
}
