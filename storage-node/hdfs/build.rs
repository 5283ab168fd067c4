//! Generates the messages.

const AS_TEXT: &str = r#"#[derive(strum::Display, strum::EnumString)]
    #[strum(serialize_all = "lowercase", ascii_case_insensitive)]"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        ["rpc.proto", "namespace.proto", "attributes.proto", "transfer.proto", "cluster.proto"];
    let mut config = prost_build::Config::new();
    // Few have it, and it would make each entry of a listing several times as large.
    config.boxed("FileStatus.locations");
    for named in ["AclEntry.Class", "Xattr.Namespace"] {
        config.enum_attribute(named, AS_TEXT);
    }
    Ok(config.compile_fds(protox::compile(files, ["proto"])?)?)
}
