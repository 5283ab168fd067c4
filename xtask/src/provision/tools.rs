//! The plain tools that each command needs, and installing the ones that are missing.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::apt;
use crate::process::{self, Run};
use crate::workspace::Workspace;

/// Something that a Debian package provides.
pub struct Tool {
    /// A program on the search path, or an absolute path, that shows the tool is there.
    evidence: &'static str,
    package: &'static str,
    purpose: &'static str,
}

const fn tool(evidence: &'static str, package: &'static str, purpose: &'static str) -> Tool {
    Tool { evidence, package, purpose }
}

/// To build `tenantry`.
pub const PRODUCT: &[Tool] = &[
    tool("clang", "clang", "compiles the kernel probes"),
    tool("protoc", "protobuf-compiler", "compiles the protocol of etcd's client"),
    tool("/usr/include/google/protobuf/descriptor.proto", "libprotobuf-dev", "protoc imports it"),
];

/// To build the tests, which load the probes with libbpf as well.
pub const TEST_BUILD: &[Tool] = &[
    tool("make", "make", "builds libbpf, the tests' reference loader"),
    tool("pkg-config", "pkg-config", "finds libbpf's dependencies"),
    tool("/usr/include/libelf.h", "libelf-dev", "libbpf links against it"),
    tool("/usr/include/zlib.h", "zlib1g-dev", "libbpf links against it"),
];

/// To run the lints.
pub const LINT: &[Tool] = &[
    tool("clang-format", "clang-format", "checks the layout of the probes"),
    tool("clang-tidy", "clang-tidy", "lints the probes"),
    tool("shellcheck", "shellcheck", "lints the shell scripts"),
];

/// To fetch and run the dashboard's [npm packages](super::npm).
pub const NODE: &[Tool] = &[tool("npm", "npm", "builds and checks the dashboard")];

/// To test the dashboard.
pub const BROWSER: &[Tool] = &[tool(
    "chromium-headless-shell",
    "chromium-headless-shell",
    "shows the dashboard to its tests",
)];

/// What end-to-end tests and benchmarks call, besides the [servers](super::SERVERS).
pub const END_TO_END: &[Tool] = &[
    tool("ip", "iproute2", "makes network namespaces"),
    tool("mkfs.ext4", "e2fsprogs", "formats test disks"),
    tool("losetup", "mount", "attaches and mounts test disks"),
    tool("setpriv", "util-linux", "drops privileges and enters namespaces"),
    tool("curl", "curl", "calls the HTTP API"),
    tool("openssl", "openssl", "makes a certificate for nginx and PostgreSQL"),
    tool("jq", "jq", "runs the example of an external policy"),
    tool("pgrep", "procps", "finds a tenant's process"),
    tool("tmux", "tmux", "drives the terminal interface"),
    tool("cc", "gcc", "compiles test workloads"),
    tool("git", "git", "makes clean copies of the checkout"),
];

/// To fetch and run the store's [clients](super::clients).
pub const CLIENTS: &[Tool] = &[
    tool("javac", "default-jdk-headless", "compiles and runs the tests with Hadoop's client"),
    tool("mvn", "maven", "fetches Hadoop"),
    tool("unzip", "unzip", "unpacks the jars of Java jobs on the nodes"),
    tool("/usr/share/python-wheels", "python3-venv", "fetches the Python clients"),
];

/// To make the packages.
pub const PACKAGE: &[Tool] = &[
    tool("dpkg-shlibdeps", "dpkg-dev", "finds the libraries that the .deb depends on"),
    tool("strip", "binutils", "shrinks the binary that is packaged"),
    tool("kill", "procps", "the .deb depends on it, and guests have the host's programs"),
];

/// To build the container [image](crate::image).
pub const IMAGE: &[Tool] = &[
    tool("buildah", "buildah", "runs the Dockerfile"),
    tool("mmdebstrap", "mmdebstrap", "makes its base images from Debian's packages"),
];

/// To fuzz.
pub const FUZZ: &[Tool] = &[tool("c++", "g++", "builds libFuzzer")];

/// To boot a guest.
pub const VM: &[Tool] = &[
    tool("qemu-system-x86_64", "qemu-system-x86", "runs the guests"),
    tool("depmod", "kmod", "indexes and loads the guests' kernel modules"),
    tool("strip", "binutils", "shrinks the binaries that are copied into guests"),
];

impl Tool {
    fn is_present(&self) -> bool {
        let path = Path::new(self.evidence);
        if path.is_absolute() { path.exists() } else { process::find(self.evidence).is_some() }
    }
}

/// Installs whichever tools of `sets` are missing, and says why.
pub fn ensure(sets: &[&[Tool]]) -> Result<()> {
    // Taken before looking, since a tool that another stage is installing is there before it works.
    let _apt = apt::lock();
    let missing: Vec<&Tool> =
        sets.iter().copied().flatten().filter(|tool| !tool.is_present()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list: String =
        missing.iter().map(|tool| format!("\n  {:<16} {}", tool.package, tool.purpose)).collect();
    ensure!(
        apt::is_available(),
        "this machine has no apt; install its equivalents of these Debian packages:{list}"
    );
    eprintln!("Installing with apt, as root:{list}");
    apt::install(&missing.iter().map(|tool| tool.package).collect::<Vec<_>>())
}

/// Adds rustfmt and Clippy to a toolchain that was installed with rustup's minimal profile.
pub fn ensure_rust_lints(workspace: &Workspace) -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if workspace.cargo().args([subcommand, "--version"]).read().is_err() {
            eprintln!("Installing {component} with rustup: it lints the Rust code");
            Command::new("rustup")
                .args(["component", "add", component])
                .run()
                .with_context(|| format!("{component} is missing from this Rust toolchain"))?;
        }
    }
    Ok(())
}
