//! Running commands, to their end or in the background.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::Value;

use crate::eventually;

/// The `tenantry` under test.
pub fn binary() -> String {
    std::env::var("TENANTRY_BIN").expect("TENANTRY_BIN; run this through `cargo xtask`")
}

/// A shell script that stops at the first failure. In it, `$TENANTRY_BIN` is the product.
pub fn sh(script: impl AsRef<str>) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script.as_ref()]);
    command
}

/// A program, and arguments that have no spaces in them.
pub fn words(program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace());
    command
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its data.
    pub stdout: String,
    /// Its messages.
    pub stderr: String,
}

/// Ways to run a command.
pub trait Run {
    /// Runs it to its end, however that is.
    fn outcome(&mut self) -> Outcome;
    /// Runs it, and says whether it has exited with 0.
    fn succeeds(&mut self) -> bool;
    /// Runs it, asserts success, and returns its output.
    fn ok(&mut self) -> String;
    /// As [`Self::ok`], for JSON.
    fn json(&mut self) -> Value;
    /// Starts it in the background.
    fn start(&mut self) -> Process;
}

impl Run for Command {
    #[track_caller]
    fn outcome(&mut self) -> Outcome {
        let output = self.output().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Outcome { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    fn succeeds(&mut self) -> bool {
        self.outcome().code == Some(0)
    }

    #[track_caller]
    fn ok(&mut self) -> String {
        let outcome = self.outcome();
        assert_eq!(outcome.code, Some(0), "{self:?} failed: {}{}", outcome.stdout, outcome.stderr);
        outcome.stdout
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        let text = self.ok();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{self:?}: {error} in {text}"))
    }

    #[track_caller]
    fn start(&mut self) -> Process {
        let child = self.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).spawn();
        Process(child.unwrap_or_else(|error| panic!("{self:?}: {error}")))
    }
}

/// A process group in the background, which is killed when this is dropped.
pub struct Process(Child);

impl Process {
    /// The ID of its first process.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Whether it has ended.
    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().expect("a child").is_some()
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process ends", || self.has_ended());
        self.0.wait().expect("a child")
    }

    /// Gives it so many seconds to end by itself.
    pub fn await_end_for(&mut self, seconds: f64) {
        let began = std::time::Instant::now();
        while !self.has_ended() && began.elapsed().as_secs_f64() < seconds {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    /// Sends the first process a signal, and waits for it to end.
    #[track_caller]
    pub fn end(&mut self, with: Signal) -> ExitStatus {
        if !self.has_ended() {
            signal(self.id(), with);
        }
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once it is reaped, its ID may be somebody else's.
        if !self.has_ended() {
            kill_process_group(Pid::from_child(&self.0), Signal::KILL).ok();
            self.0.wait().ok();
        }
    }
}

/// Signals a process that a test has started, or one of theirs.
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).expect("a process ID"), signal).ok();
}

/// The CPUs that this thread may run on, from the highest down.
pub fn highest_cpus() -> impl Iterator<Item = usize> {
    let allowed = sched_getaffinity(None).expect("a CPU mask");
    (0..CpuSet::MAX_CPU).rev().filter(move |cpu| allowed.is_set(*cpu))
}

/// Whether a process exists, and is no zombie.
pub fn is_alive(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}
