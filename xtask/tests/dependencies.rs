//! The edges between the workspace's packages, as `ARCHITECTURE.md` promises them.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

/// Each package's dependencies, apart from those of its tests, without the `tenantry-` prefix.
fn edges() -> BTreeMap<String, BTreeSet<String>> {
    let arguments = ["metadata", "--format-version=1", "--no-deps", "--offline"];
    let output = Command::new(env!("CARGO")).args(arguments).output().expect("cargo");
    let metadata: Value = serde_json::from_slice(&output.stdout).expect("cargo's metadata");
    let name = |of: &Value| of["name"].as_str().expect("a name").replace("tenantry-", "");
    let list = |of: &Value| of.as_array().expect("a list").clone();
    let describe = |package: &Value| {
        let mut dependencies = list(&package["dependencies"]);
        dependencies.retain(|dependency| dependency["kind"] != "dev");
        (name(package), dependencies.iter().map(name).collect())
    };
    list(&metadata["packages"]).iter().map(describe).collect()
}

#[test]
fn each_package_uses_only_the_layers_below_it() {
    let edges = edges();
    for (package, dependencies) in &edges {
        let allowed: &[&str] = match package.as_str() {
            "access" | "model" | "meter-link" | "xtask" => &[],
            "rpc" => &["access"],
            "service" => &["access", "meter", "rpc"],
            "hdfs" => &["access", "meter", "model", "rpc"],
            "name-node" => &["access", "api", "hdfs", "meter", "rpc", "service"],
            "data-node" => &["access", "hdfs", "meter", "rpc", "service"],
            "yarn" => &["access", "hdfs", "model", "rpc", "service"],
            "resource-manager" => &["access", "api", "hdfs", "rpc", "service", "yarn"],
            "node-manager" => &["access", "hdfs", "meter", "rpc", "service", "yarn"],
            "mapreduce" => &["access", "hdfs", "rpc", "service", "yarn"],
            "probes" => &["meter-link"],
            "meter" => &["meter-link", "model", "policy"],
            "fuzz" => &["hdfs", "yarn"],
            "tests" => &["meter", "meter-link"],
            "policy" => &["model"],
            "kubernetes" => &["model", "policy", "rpc", "service"],
            "api" => &["model", "rpc"],
            "usage" => &["api", "model", "policy"],
            "recorder" => &["api", "model", "policy", "service", "usage"],
            "controller" => &[
                "access",
                "api",
                "kubernetes",
                "model",
                "policy",
                "recorder",
                "rpc",
                "service",
                "usage",
            ],
            "agent" => &[
                "access",
                "api",
                "kubernetes",
                "meter-link",
                "model",
                "policy",
                "probes",
                "recorder",
                "rpc",
                "service",
                "usage",
            ],
            "cli" => &[
                "access",
                "agent",
                "api",
                "controller",
                "data-node",
                "hdfs",
                "mapreduce",
                "model",
                "name-node",
                "node-manager",
                "policy",
                "resource-manager",
                "rpc",
                "service",
                "yarn",
            ],
            _ => panic!("give {package} its place here and in ARCHITECTURE.md"),
        };
        for own in dependencies.iter().filter(|name| edges.contains_key(*name)) {
            assert!(allowed.contains(&own.as_str()), "{package} must not depend on {own}");
        }
    }
}

#[test]
fn the_model_and_the_policies_use_nothing_that_does_io() {
    let (edges, pure) =
        (edges(), ["bytesize", "fastrand", "humantime", "model", "serde", "smallvec", "thiserror"]);
    for dependency in edges["model"].union(&edges["policy"]) {
        assert!(pure.contains(&dependency.as_str()), "is {dependency} free of I/O and of clocks?");
    }
}
