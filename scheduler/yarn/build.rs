//! Generates the messages of YARN's RPC.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["client.proto", "master.proto", "node.proto", "tokens.proto"];
    Ok(prost_build::Config::new().compile_fds(protox::compile(files, ["proto"])?)?)
}
