//! Compiles each probe in `bpf/` to an object that the crate embeds.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

#[path = "src/layout.rs"]
mod layout;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-env-changed=CLANG");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());

    let mut checks = String::from("#include \"layout.h\"\n");
    for (expression, value) in layout::FACTS {
        checks += &format!("_Static_assert({expression} == {value}ULL, \"see src/layout.rs\");\n");
    }
    let checks_path = out.join("layout_checks.h");
    fs::write(&checks_path, checks)?;

    for probe in ["cgroups", "cpu", "disk", "network"] {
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
