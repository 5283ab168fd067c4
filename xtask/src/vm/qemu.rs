//! Starts QEMU, follows the job's output, and collects its exit status.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Guest, Job};
use crate::process::{Run, Transcript};
use crate::workspace::Workspace;

/// How much of the console to show when a guest fails.
const CONSOLE_LINES: usize = 40;

const KERNEL_ARGUMENTS: [&str; 6] = [
    "console=ttyS0 quiet",
    // A kernel bug ends the run at once.
    "oops=panic panic=-1",
    // They guard nothing here, and are slow to emulate.
    "mitigations=off init_on_alloc=0",
    // At the same addresses each time, a program's translated code can be used again.
    "norandmaps",
    // The kernel's checks of its clocks fail by chance on a busy host, and leave it a slow one.
    "tsc=reliable no_timer_check",
    // Docker would want to load a profile, and a guest has no parser for one.
    "apparmor=0",
];

/// One emulated CPU, whose clock advances by 4 ns for each instruction, and in real time while it is
/// idle. A test in the guest therefore measures the same however busy the host is. With a second CPU,
/// QEMU 7.2 now and then runs stale code after the kernel has patched a tracepoint, and the guest dies.
const EMULATION: [&str; 4] = ["-accel", "tcg", "-icount", "shift=2"];

/// One run of QEMU.
pub struct Boot<'a> {
    pub guest: Guest,
    pub image: &'a Path,
    pub initramfs: &'a Path,
    /// Where the console and the status are written.
    pub scratch: &'a Path,
}

impl Boot<'_> {
    /// Returns the output and status of the job, not of QEMU.
    pub fn run(&self, workspace: &Workspace, job: &Job) -> Result<Transcript> {
        self.command(workspace)
            .follow_as(&job.label, job.time_limit)
            .and_then(|qemu| {
                ensure!(qemu.status.success(), "QEMU failed ({})", qemu.status);
                Ok(Transcript { output: qemu.output, status: self.job_status()? })
            })
            .map_err(|error| {
                self.show_console();
                anyhow!("the guest did not finish: {error:#}")
            })
    }

    fn command(&self, workspace: &Workspace) -> Command {
        // However xtask dies, QEMU goes with it.
        let mut qemu = Command::new("setpriv");
        qemu.args(["--pdeathsig", "KILL", "qemu-system-x86_64"]);
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]);
        // Told that string instructions are fast, the kernel copies by the byte, which is three
        // times slower to emulate.
        qemu.args(["-nic", "none", "-cpu", "max,la57=off,erms=off,fsrm=off"]);
        // Images are unpacked into memory.
        qemu.args(["-m", if self.guest.containers { "4G" } else { "2G" }]);
        qemu.args(if kvm_is_usable() { ["-accel", "kvm", "-smp", "2"] } else { EMULATION });

        qemu.arg("-kernel").arg(self.image).arg("-initrd").arg(self.initramfs);
        qemu.arg("-append").arg(self.kernel_arguments());
        qemu.current_dir(self.scratch);
        qemu.args(["-serial", "file:console", "-serial", "stdio", "-serial", "file:status"]);

        let shares = [
            ("usr", Path::new("/usr")),
            ("alternatives", Path::new("/etc/alternatives")),
            ("checkout", &workspace.root),
            ("target", &workspace.target),
        ];
        for (tag, path) in shares {
            // In a QEMU option, a comma is escaped by doubling it.
            let path = path.to_string_lossy().replace(',', ",,");
            qemu.arg("-virtfs").arg(format!(
                "local,path={path},mount_tag={tag},readonly=on,security_model=none,multidevs=remap"
            ));
        }
        qemu
    }

    fn kernel_arguments(&self) -> String {
        let mut arguments = KERNEL_ARGUMENTS.join(" ");
        if self.guest.systemd {
            let unified = u8::from(!self.guest.hybrid);
            arguments += &format!(" systemd.unified_cgroup_hierarchy={unified}");
        }
        arguments
    }

    fn job_status(&self) -> Result<ExitStatus> {
        let reported = fs::read_to_string(self.scratch.join("status"))?;
        let code: u8 = reported.trim().parse().ok().context("it stopped before its job ended")?;
        // A wait status keeps the exit code in its second byte.
        Ok(ExitStatus::from_raw(i32::from(code) << 8))
    }

    fn show_console(&self) {
        let console = fs::read(self.scratch.join("console")).unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        let lines: Vec<&str> = console.lines().collect();
        if !lines.is_empty() {
            eprintln!("\nThe guest's console ended with:");
        }
        for line in &lines[lines.len().saturating_sub(CONSOLE_LINES)..] {
            eprintln!("  {line}");
        }
    }
}

/// Some cloud machines offer a `/dev/kvm` with no hardware support behind it, on which a stock
/// kernel hangs, so being able to open it is not enough.
pub fn kvm_is_usable() -> bool {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpuinfo.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}
