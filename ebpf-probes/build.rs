//! Compiles each probe in `bpf/` to an object that the crate embeds.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tenantry_meter_link::layout::*;

#[path = "src/layout.rs"]
mod layout;

const BOARD_FACTS: &[(&str, u64)] = &[
    ("THREAD_SEATS", THREAD_SEATS as u64),
    ("SOCKET_SEATS", SOCKET_SEATS as u64),
    ("SEAT_CHOICES", SEAT_CHOICES as u64),
    ("SCATTER_FACTOR", SEAT_HASH),
    ("sizeof(struct disk_tally)", DISK_WORDS as u64 * 8),
    ("sizeof(struct thread_tally)", THREAD_WORDS as u64 * 8),
    ("sizeof(struct housemates)", size_of::<[u32; layout::MAX_BOARDS_IN_CGROUP]>() as u64),
    ("sizeof(struct board)", BOARD_WORDS as u64 * 8),
    ("__builtin_offsetof(struct thread_tally, events)", THREAD_EVENTS as u64 * 8),
    ("__builtin_offsetof(struct thread_tally, cpu_time)", THREAD_CPU_TIME as u64 * 8),
    ("__builtin_offsetof(struct thread_tally, cpu_wait)", THREAD_CPU_WAIT as u64 * 8),
    ("__builtin_offsetof(struct thread_tally, disks)", THREAD_DISKS as u64 * 8),
    ("__builtin_offsetof(struct board, socket_ids)", SOCKET_IDS as u64 * 8),
    ("__builtin_offsetof(struct board, threads)", THREADS as u64 * 8),
    ("__builtin_offsetof(struct board, sockets)", SOCKETS as u64 * 8),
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

    for probe in ["cgroups", "cpu", "disk", "network", "tasks"] {
        let mut checks = assertions("layout.h", layout::FACTS);
        if !["cgroups", "tasks"].contains(&probe) {
            checks += &assertions("board.h", BOARD_FACTS);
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
