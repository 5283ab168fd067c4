//! Generates the messages.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["rpc.proto", "namespace.proto", "transfer.proto", "cluster.proto"];
    Ok(prost_build::compile_fds(protox::compile(files, ["proto"])?)?)
}
