//! The thread that stays in touch with the agent. Requests share only memory with it.

mod connection;
mod desired_state;
mod report;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use tenantry_meter_link::messages::Update;
use tenantry_meter_link::{CounterMap, SOCKET};
use tenantry_model::Label;

use self::connection::Connection;
use self::desired_state::AppliedState;
use crate::link_state::{COMMANDS, COUNTER_MAP, Command};

const DEFAULT_DIR: &str = "/var/lib/tenantry";
const REPORT_EVERY: Duration = Duration::from_millis(100);
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// How long [`start`] and [`flush`] wait for an agent that is there but does not answer.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_COMMANDS: usize = 4096;

static PROBLEM: Mutex<Option<String>> = Mutex::new(None);

/// Why metering did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The name is not valid.
    #[error("a daemon's name is made of ASCII letters, digits and -_.:")]
    Name,
    /// It was started before.
    #[error("the meter has been started already")]
    Twice,
    /// The system refused.
    #[error("cannot start the meter's thread")]
    Thread(#[source] io::Error),
}

/// Connects this process to the agent in `$TENANTRY_DIR`, or else in `/var/lib/tenantry`. The name
/// appears in the agent's messages.
///
/// If an agent is there, this waits up to two seconds for its limits, so that a restart does not
/// run free. If none is, nothing is throttled until one appears.
pub fn start(name: &str) -> Result<(), StartError> {
    let dir = std::env::var_os("TENANTRY_DIR").filter(|dir| !dir.is_empty());
    start_in(dir.map_or_else(|| DEFAULT_DIR.into(), PathBuf::from), name)
}

/// As [`start`], for the agent with this data folder.
pub fn start_in(dir: impl AsRef<Path>, name: &str) -> Result<(), StartError> {
    let name: Label = name.parse().map_err(|_| StartError::Name)?;
    let (sender, commands) = mpsc::sync_channel(MAX_COMMANDS);
    COMMANDS.set(sender).map_err(|_| StartError::Twice)?;
    let socket = dir.as_ref().join(SOCKET);
    let link = thread::Builder::new().name("tenantry-meter".into());
    link.spawn(move || stay_connected(&socket, &name, &commands)).map_err(StartError::Thread)?;
    flush();
    Ok(())
}

/// Reports now what would otherwise be reported within a tenth of a second. Call it before the
/// process ends. It waits for two seconds at most.
pub fn flush() {
    let (sender, done) = mpsc::sync_channel(0);
    if COMMANDS.get().is_some_and(|commands| commands.try_send(Command::Flush(sender)).is_ok()) {
        done.recv_timeout(FLUSH_TIMEOUT).ok();
    }
}

/// Why this process is not being metered and throttled, or nothing if it is. Each change is also
/// logged through `tracing`.
pub fn problem() -> Option<String> {
    let before_any_try = || "the meter has not reached an agent yet".into();
    COUNTER_MAP.load().is_none().then(|| PROBLEM.lock().clone().unwrap_or_else(before_any_try))
}

fn stay_connected(socket: &Path, name: &Label, commands: &Receiver<Command>) {
    loop {
        let Err(error) = serve(socket, name, commands);
        let problem = format!("no agent at {}: {error}", socket.display());
        if PROBLEM.lock().replace(problem.clone()).is_none_or(|last| last != problem) {
            tracing::warn!("nothing is metered or throttled: {problem}");
        }
        // Without an agent, what is recorded has nowhere to go.
        let retry_at = Instant::now() + RETRY_EVERY;
        report::collect(None, &AppliedState::default());
        while next_command(commands, retry_at).is_some() {}
    }
}

fn next_command(commands: &Receiver<Command>, until: Instant) -> Option<Command> {
    commands.recv_timeout(until.checked_duration_since(Instant::now())?).ok()
}

/// Returns when the connection is lost, with every limit lifted.
fn serve(socket: &Path, name: &Label, commands: &Receiver<Command>) -> io::Result<Infallible> {
    let (connection, first, map) = Connection::open(socket, name)?;
    let applied = Mutex::new(AppliedState::default());
    applied.lock().apply(first);
    COUNTER_MAP.store(Some(map.clone()));
    PROBLEM.lock().take();
    tracing::info!("metering through {}", socket.display());

    let listen = || {
        let lost = loop {
            match connection.receive() {
                Ok(desired) => applied.lock().apply(desired),
                Err(lost) => break lost,
            }
        };
        applied.lock().apply(Default::default());
        connection.close();
        lost
    };
    let outcome = thread::scope(|threads| {
        let listener = thread::Builder::new().name("tenantry-limits".into());
        let listener = listener.spawn_scoped(threads, listen)?;
        let Err(_) = keep_reporting(&connection, &map, &applied, commands);
        connection.close();
        Err(listener.join().unwrap_or_else(|_| io::Error::other("the meter's thread panicked")))
    });
    applied.lock().apply(Default::default());
    COUNTER_MAP.store(None);
    outcome
}

fn keep_reporting(
    connection: &Connection,
    map: &Arc<CounterMap>,
    applied: &Mutex<AppliedState>,
    commands: &Receiver<Command>,
) -> io::Result<Infallible> {
    let mut flushed = None;
    loop {
        let updates = report::collect(Some(map), &applied.lock());
        connection.send(updates)?;
        drop(flushed);
        let report_at = Instant::now() + REPORT_EVERY;
        flushed = loop {
            match next_command(commands, report_at) {
                Some(Command::ReportChild(child)) => connection.send([Update::Child(child)])?,
                Some(Command::Flush(done)) => break Some(done),
                None => break None,
            }
        };
    }
}
