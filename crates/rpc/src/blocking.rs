//! Calls from a thread that may block. One thread, started by the first call, drives the sockets.

use std::io;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

use crate::CallError;

static RUNTIME: Mutex<Option<Handle>> = Mutex::new(None);

/// Unlike tokio's own `block_on`, this also works below another runtime, as the commands are.
pub fn block_on<T>(call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    let failed = |why| CallError::NoResponse(format!("cannot start a thread for calls: {why}"));
    let runtime = runtime().map_err(failed)?;
    let _context = runtime.enter();
    // That other runtime cannot renew its task's budget while this blocks it.
    pollster::block_on(tokio::task::unconstrained(call))
}

fn runtime() -> io::Result<Handle> {
    let mut started = RUNTIME.lock();
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let (sender, built) = std::sync::mpsc::sync_channel(1);
    std::thread::Builder::new().name("rpc".into()).spawn(
        move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                sender.send(Ok(runtime.handle().clone())).ok();
                runtime.block_on(std::future::pending())
            }
            Err(why) => drop(sender.send(Err(why))),
        },
    )?;
    Ok(started.insert(built.recv().map_err(io::Error::other)??).clone())
}
