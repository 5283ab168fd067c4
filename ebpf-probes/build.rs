//! Compiles each probe in `bpf/` to an object that the crate embeds.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tenantry_meter_link::layout::*;

#[path = "src/layout.rs"]
mod layout;

const COUNTER_MAP_FACTS: &[(&str, u64)] = &[
    ("THREAD_SLOTS", THREAD_SLOTS as u64),
    ("SOCKET_SLOTS", SOCKET_SLOTS as u64),
    ("SLOT_CHOICES", SLOT_CHOICES as u64),
    ("HASH_FACTOR", SLOT_HASH),
    ("sizeof(struct disk_counters)", DISK_WORDS as u64 * 8),
    ("sizeof(struct thread_counters)", THREAD_WORDS as u64 * 8),
    (
        "sizeof(struct cgroup_daemons)",
        size_of::<[u32; layout::MAX_COUNTER_MAPS_IN_CGROUP]>() as u64,
    ),
    ("sizeof(struct counter_map)", COUNTER_MAP_WORDS as u64 * 8),
    ("__builtin_offsetof(struct thread_counters, events)", THREAD_EVENTS as u64 * 8),
    ("__builtin_offsetof(struct thread_counters, cpu_time)", THREAD_CPU_TIME as u64 * 8),
    ("__builtin_offsetof(struct thread_counters, cpu_wait)", THREAD_CPU_WAIT as u64 * 8),
    ("__builtin_offsetof(struct thread_counters, disks)", THREAD_DISKS as u64 * 8),
    ("__builtin_offsetof(struct counter_map, socket_ids)", SOCKET_IDS as u64 * 8),
    ("__builtin_offsetof(struct counter_map, threads)", THREADS as u64 * 8),
    ("__builtin_offsetof(struct counter_map, sockets)", SOCKETS as u64 * 8),
];

/// C that compiles only if `header` gives each expression the value that Rust relies on.
fn assertions(header: &str, facts: &[(&str, u64)]) -> String {
    let assertion = |(expression, value): &(&str, u64)| {
        format!("_Static_assert({expression} == {value}ULL, \"Rust disagrees with {header}\");\n")
    };
    format!("#include \"{header}\"\n") + &facts.iter().map(assertion).collect::<String>()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-env-changed=CLANG");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());

    for probe in ["cgroups", "cpu", "disk", "network", "tasks", "tenants"] {
        let mut checks = assertions("layout.h", layout::FACTS);
        if !["cgroups", "tasks"].contains(&probe) {
            checks += &assertions("counter_map.h", COUNTER_MAP_FACTS);
        }
        let checks_path = out.join("layout_checks.h");
        fs::write(&checks_path, checks)?;

        let compiled = Command::new(&clang)
            .current_dir("bpf")
            .args(["@compile_flags.txt", "-I.", "-fdebug-compilation-dir=.", "-include"])
            .arg(&checks_path)
            .args(["-c", &format!("{probe}.c"), "-o"])
            .arg(out.join(format!("{probe}.o")))
            .output();
        match compiled {
            Ok(output) if output.status.success() => continue,
            Ok(output) => {
                println!("cargo::error={clang} could not compile bpf/{probe}.c");
                for line in String::from_utf8_lossy(&output.stderr).lines() {
                    println!("cargo::error={line}");
                }
            }
            Err(error) => println!(
                "cargo::error=the probes need clang 14 or later, and `{clang}` did not start \
                 ({error}); install it, or name it in the CLANG variable"
            ),
        }
        break;
    }
    Ok(())
}
