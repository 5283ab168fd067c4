//! A daemon as a tree of services: started in order, stopped in reverse.
//!
//! Whatever can fail in setting a service up is done before it is started, so that a daemon that
//! cannot run has changed nothing.

use std::pin::Pin;

use anyhow::{Context, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{Id, JoinError, JoinSet};

/// Tells a service to stop.
pub use tokio_util::sync::CancellationToken as Stop;

/// Running services. To nest them, make [`Services::run_until`] the body of another service.
#[derive(Default)]
pub struct Services {
    tasks: JoinSet<anyhow::Result<()>>,
    started: Vec<(Id, &'static str, Stop)>,
}

impl Services {
    /// Starts a service, which is to run until it is told to stop.
    pub fn start<F>(&mut self, name: &'static str, service: impl FnOnce(Stop) -> F)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let stop = Stop::new();
        let task = self.tasks.spawn(service(stop.clone()));
        self.started.push((task.id(), name, stop));
    }

    /// Waits for `end`, or for a service to end by itself, which is a failure. Then stops each
    /// service, the last first, and returns the first failure.
    pub async fn run_until(mut self, end: impl Future<Output = ()>) -> anyhow::Result<()> {
        let mut outcome = tokio::select! {
            () = end => Ok(()),
            Some(ended) = self.tasks.join_next_with_id() => self.reap(ended),
        };
        while let Some((_, _, stop)) = self.started.last() {
            stop.cancel();
            let Some(ended) = self.tasks.join_next_with_id().await else { break };
            outcome = outcome.and(self.reap(ended));
        }
        outcome
    }

    fn reap(&mut self, ended: Result<(Id, anyhow::Result<()>), JoinError>) -> anyhow::Result<()> {
        let (id, result) = ended.unwrap_or_else(|panic| (panic.id(), Err(panic.into())));
        let index = self.started.iter().position(|(started, ..)| *started == id);
        let (_, name, stop) = self.started.remove(index.context("a service ended twice")?);
        result.with_context(|| format!("the {name} failed"))?;
        if stop.is_cancelled() { Ok(()) } else { Err(anyhow!("the {name} ended unexpectedly")) }
    }
}

/// A service that needs no clean-up: it is stopped by being dropped.
pub fn until_stopped(
    work: impl Future<Output = ()> + Send + 'static,
) -> impl FnOnce(Stop) -> Pin<Box<dyn Future<Output = anyhow::Result<()>> + Send>> {
    |stop| {
        Box::pin(async move {
            stop.run_until_cancelled(work).await;
            Ok(())
        })
    }
}

/// Catches SIGINT, SIGTERM and SIGHUP from now on. The future ends at the first of them.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn three_services() -> (Services, mpsc::Receiver<&'static str>) {
        let (stopped, order) = mpsc::channel();
        let mut services = Services::default();
        for name in ["first", "second", "third"] {
            let stopped = stopped.clone();
            services.start(name, |stop| async move {
                stop.cancelled().await;
                Ok(stopped.send(name)?)
            });
        }
        (services, order)
    }

    #[tokio::test]
    async fn services_stop_in_reverse_order() {
        let (services, order) = three_services();
        services.run_until(async {}).await.unwrap();
        assert_eq!(order.iter().collect::<Vec<_>>(), ["third", "second", "first"]);
    }

    #[tokio::test]
    async fn one_failure_stops_the_rest_and_is_named() {
        let (mut services, order) = three_services();
        services.start("listener", |_| async { Err(anyhow!("no port")) });
        let error = services.run_until(std::future::pending()).await.unwrap_err();
        assert_eq!(format!("{error:#}"), "the listener failed: no port");
        assert_eq!(order.iter().count(), 3);
    }
}
