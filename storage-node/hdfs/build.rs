//! Generates the messages.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        ["rpc.proto", "namespace.proto", "attributes.proto", "transfer.proto", "cluster.proto"];
    let mut config = prost_build::Config::new();
    // Few have it, and it would make each entry of a listing several times as large.
    config.boxed("FileStatus.locations");
    Ok(config.compile_fds(protox::compile(files, ["proto"])?)?)
}
