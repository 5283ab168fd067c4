//! The queue of one kind of call to the engine.
//!
//! A call may have to wait for systemd or for a disk, and an engine that waited would miss its
//! heartbeats and lose its throttles. So a thread does that part of each call first, in order.

use anyhow::Context;
use tokio::sync::{mpsc, oneshot};

const MAX_QUEUED_CALLS: usize = 256;

pub type Reply<A> = oneshot::Sender<anyhow::Result<A>>;
/// The callers' end, for requests `Q` with answers `A`.
pub type Sender<Q, A> = mpsc::Sender<(Q, Reply<A>)>;
/// The engine's end, for prepared requests `P`.
pub type Receiver<P, A> = mpsc::Receiver<(P, Reply<A>)>;

/// The engine gets only the calls for which `prepare` succeeds. The thread ends with the last sender.
pub fn start<Q: Send + 'static, P: Send + 'static, A: Send + 'static>(
    name: &str,
    mut prepare: impl FnMut(Q) -> anyhow::Result<P> + Send + 'static,
) -> anyhow::Result<(Sender<Q, A>, Receiver<P, A>)> {
    let (sender, mut calls) = mpsc::channel::<(Q, Reply<A>)>(MAX_QUEUED_CALLS);
    let (to_engine, receiver) = mpsc::channel(1);
    let work = move || {
        while let Some((request, reply)) = calls.blocking_recv() {
            // Its caller has given up, and a process that it names may be another by now.
            if reply.is_closed() {
                continue;
            }
            match prepare(request) {
                Ok(prepared) => _ = to_engine.blocking_send((prepared, reply)),
                Err(error) => _ = reply.send(Err(error)),
            }
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(work).context("cannot start a thread")?;
    Ok((sender, receiver))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engine_gets_neither_a_call_that_failed_nor_one_whose_caller_has_gone() {
        let parse = |text: &'static str| anyhow::Ok(text.parse::<u8>()?);
        let (sender, mut receiver) = start::<_, _, ()>("test", parse).unwrap();
        let [(failed, failure), (abandoned, gone), (awaited, _answer)] =
            [(); 3].map(|()| oneshot::channel());
        drop(gone);
        for call in [("x", failed), ("1", abandoned), ("2", awaited)] {
            sender.blocking_send(call).unwrap();
        }
        assert_eq!(receiver.blocking_recv().unwrap().0, 2);
        assert!(failure.blocking_recv().unwrap().is_err());
    }
}
