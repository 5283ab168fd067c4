//! Running other programs: finding them, checking their status, following their output, and
//! becoming root for the few that need it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};

/// How often a silent child is checked for having exited or run out of time.
const POLL: Duration = Duration::from_millis(200);

/// What a program printed, and how it ended.
pub struct Transcript {
    pub output: String,
    pub status: ExitStatus,
}

/// Ways to run a [`Command`] whose errors name the command.
pub trait Run {
    /// Runs on our terminal, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;

    /// Returns the standard output. The standard error is shown only on failure.
    fn read(&mut self) -> Result<String>;

    /// Shows the standard output as it arrives and keeps a copy. No exit status is an error.
    fn follow(&mut self) -> Result<Transcript> {
        self.follow_as("", Duration::MAX)
    }

    /// Like [`Self::follow`], beside other programs: each line is shown whole, after `label`. A
    /// program that outlasts `limit` is killed, which is an error.
    fn follow_as(&mut self, label: &str, limit: Duration) -> Result<Transcript>;

    /// Replaces xtask with the program, which then gets our signals and sets our exit code.
    fn exec_or_fail(&mut self) -> Error;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| cannot_start(self))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed: {}", describe(self), stderr.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn follow_as(&mut self, label: &str, limit: Duration) -> Result<Transcript> {
        self.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = self.spawn().with_context(|| cannot_start(self))?;
        let transcript = relay(&mut child, label, limit);
        if transcript.is_err() {
            // The first error is the one worth reporting.
            let _ = child.kill().and_then(|()| child.wait());
        }
        transcript
    }

    fn exec_or_fail(&mut self) -> Error {
        Error::new(self.exec()).context(cannot_start(self))
    }
}

fn relay(child: &mut Child, label: &str, limit: Duration) -> Result<Transcript> {
    let started = Instant::now();
    let chunks = drain(child.stdout.take().context("the child has no output pipe")?);
    let (mut output, mut shown) = (Vec::new(), 0);
    let mut exited = false;
    loop {
        match chunks.recv_timeout(POLL) {
            Ok(chunk) => {
                output.extend(chunk);
                let lines = output.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                let ready = if label.is_empty() { output.len() } else { lines };
                show(label, &output[shown..ready])?;
                shown = ready;
            }
            // A daemon that a test leaked keeps the pipe open, so the end of file may never come.
            Err(RecvTimeoutError::Timeout) if exited => break,
            Err(RecvTimeoutError::Timeout) => exited = child.try_wait()?.is_some(),
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if !exited && started.elapsed() > limit {
            show(label, &output[shown..])?;
            bail!("killed after its time limit of {} s", limit.as_secs());
        }
    }
    show(label, &output[shown..])?;
    Ok(Transcript { output: String::from_utf8_lossy(&output).into_owned(), status: child.wait()? })
}

fn show(label: &str, text: &[u8]) -> io::Result<()> {
    let mut terminal = io::stdout().lock();
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        terminal.write_all(&[label.as_bytes(), line].concat())?;
    }
    terminal.flush()
}

/// Reads on a thread of its own, so that the writer never waits for us: QEMU's serial port drops
/// what it cannot write.
fn drain(mut pipe: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            if sender.send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    });
    receiver
}

/// A command that runs `program` as root with `variables` set, through sudo unless we are root.
pub fn as_root(program: impl AsRef<OsStr>, variables: &[(&str, OsString)]) -> Result<Command> {
    let program = program.as_ref();
    if rustix::process::geteuid().is_root() {
        let mut command = Command::new(program);
        command.envs(variables.iter().cloned());
        return Ok(command);
    }
    let sudo = find("sudo").with_context(|| {
        format!("{} needs root and sudo is not installed; run this as root", program.display())
    })?;
    let mut command = Command::new(sudo);
    // sudo resets the environment, PATH included, so the variables travel as arguments of env.
    command.arg("env");
    for (name, value) in variables {
        let mut assignment = OsString::from(format!("{name}="));
        assignment.push(value);
        command.arg(assignment);
    }
    command.arg(program);
    Ok(command)
}

/// The caller's PATH, and the administrator's directories that an ordinary user's leaves out.
pub fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from)).collect()
}

/// Looks for `program` on the [`search_path`].
pub fn find(program: &str) -> Option<PathBuf> {
    search_path().into_iter().map(|directory| directory.join(program)).find(|path| path.is_file())
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_failure_names_the_command_and_repeats_its_complaint() {
        let error = shell("echo no $((6 * 7)) >&2; exit 1").read().unwrap_err().to_string();
        assert!(error.starts_with("`sh -c ") && error.ends_with("no 42"), "{error}");
    }

    #[test]
    fn following_returns_the_exit_status() {
        assert_eq!(shell("exit 3").follow().unwrap().status.code(), Some(3));
    }

    #[test]
    fn a_program_that_outlasts_its_limit_is_killed() {
        let started = Instant::now();
        assert!(shell("exec sleep 60").follow_as("", Duration::from_millis(1)).is_err());
        assert!(started.elapsed() < Duration::from_secs(30));
    }
}
