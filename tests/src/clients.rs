//! Hadoop and the other outside programs, which xtask has fetched.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{words, write};

/// The folder that has them.
pub fn clients() -> PathBuf {
    std::env::var_os("TENANTRY_TEST_CLIENTS")
        .expect("the clients; run this through `cargo xtask`")
        .into()
}

/// `tests/clients`, which has Hadoop's settings for logging too.
pub fn sources() -> PathBuf {
    std::path::absolute("clients").expect("the folder of the tests")
}

/// Writes Hadoop's config files into `folder`. Each has all the `settings`, by name and value.
pub fn write_hadoop_conf(folder: &Path, settings: &[(impl Display, impl Display)]) {
    let mut properties = String::new();
    for (name, value) in settings {
        properties += &format!("<property><name>{name}</name><value>{value}</value></property>\n");
    }
    for file in ["core-site", "hdfs-site", "yarn-site", "mapred-site", "capacity-scheduler"] {
        let text = format!("<configuration>{properties}</configuration>");
        write(folder.join(format!("{file}.xml")), text);
    }
}

/// Java, with Hadoop and the programs of `tests/clients`, behind a `launcher` and in a `scratch` folder.
pub fn java(launcher: &str, scratch: &Path, arguments: &str) -> Command {
    let (home, sources) = (clients().display().to_string(), sources().display().to_string());
    let mut command = words("env", launcher);
    // The quick compiler alone starts sooner, and leaves more of two CPUs to the daemons.
    command.args([
        "java",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        "-Xmx1g",
    ]);
    command.arg(format!("-Djava.io.tmpdir={}", scratch.display()));
    command.args(["-cp", &format!("{sources}:{home}/classes:{home}/jars/*")]);
    command.args(arguments.split_whitespace()).current_dir(scratch);
    command
}

/// A script of `tests/clients`, in a `scratch` folder.
pub fn python(scratch: &Path, script: &str, arguments: &str) -> Command {
    let mut command = Command::new(clients().join("venv/bin/python"));
    command.arg(sources().join(script)).args(arguments.split_whitespace());
    command.env("no_proxy", "*").env("TMPDIR", scratch).current_dir(scratch);
    command
}
