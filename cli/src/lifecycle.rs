//! A daemon's lifecycle as a process: its signals, and what it tells systemd.

use std::convert::Infallible;
use std::future::pending;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::Level;

use crate::logging;

/// How often a daemon pings the watchdog within the time that it allows.
const PINGS_PER_TIMEOUT: u32 = 4;

/// How long a daemon lives.
#[derive(Args)]
pub struct Lifecycle {
    /// End when standard input closes, and log only warnings and errors
    #[arg(long, hide = true)]
    pub supervised: bool,
}

impl Lifecycle {
    /// Starts the log. The future ends when the daemon should.
    ///
    /// Its first poll tells systemd that the daemon is ready, so that must come once the services
    /// have started. From then on it feeds the watchdog, and must be polled to the end.
    pub fn begin(&self) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        self.begin_with(|| Ok(()), None)
    }

    /// As [`Self::begin`], for a daemon that has a config to `reload` beside its certificates. If
    /// its work is done on a thread of its own, the watchdog is fed only while that gives a `heartbeat`.
    pub fn begin_with<R: FnMut() -> anyhow::Result<()>>(
        &self,
        reload: R,
        heartbeat: Option<Arc<Notify>>,
    ) -> anyhow::Result<impl Future<Output = ()> + use<R>> {
        raise_open_file_limit()?;
        let end = self.end(has_terminal())?;
        let hangups = signal(SignalKind::hangup())?;
        // A supervised daemon has only inherited its parent's NOTIFY_SOCKET.
        let systemd = Systemd { is_ours: !self.supervised };
        Ok(async move {
            systemd.notify(&[NotifyState::Ready]);
            tokio::select! {
                biased;
                () = end => {}
                _ = reload_at(hangups, reload, systemd) => {}
                _ = feed_watchdog(heartbeat, systemd) => {}
            }
            systemd.notify(&[NotifyState::Stopping]);
        })
    }

    /// For a command that somebody keeps running by hand, and that ends when they hang up.
    pub fn begin_in_foreground(&self) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        self.end(true)
    }

    fn end(&self, at_hangup: bool) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let supervised = self.supervised;
        logging::start(if supervised { Level::WARN } else { Level::INFO })?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        Ok(async move {
            let orphaned =
                async { tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await };
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv(), if at_hangup => {}
                _ = orphaned, if supervised => {}
            }
        })
    }
}

/// At a terminal, SIGHUP means that its user has gone. `nohup` redirects all three streams.
fn has_terminal() -> bool {
    io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal()
}

async fn reload_at(
    mut hangups: Signal,
    mut reload: impl FnMut() -> anyhow::Result<()>,
    systemd: Systemd,
) -> Infallible {
    while hangups.recv().await.is_some() {
        let now = NotifyState::monotonic_usec_now().ok();
        systemd.notify(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(now)));
        let outcome = tenantry_access::reload().and_then(|()| reload());
        let status = match outcome {
            Ok(()) => {
                tracing::info!("reloaded");
                String::new()
            }
            Err(error) => {
                let warning = format!("not reloaded, so the old settings stay: {error:#}");
                tracing::error!("{warning}");
                // Each line of a notification is a command of its own.
                crate::output::printable(&warning)
            }
        };
        systemd.notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
    }
    pending().await
}

async fn feed_watchdog(heartbeat: Option<Arc<Notify>>, systemd: Systemd) -> Infallible {
    let Some(timeout) = sd_notify::watchdog_enabled() else { return pending().await };
    loop {
        if let Some(heartbeat) = &heartbeat {
            heartbeat.notified().await;
        }
        systemd.notify(&[NotifyState::Watchdog]);
        sleep(timeout / PINGS_PER_TIMEOUT).await;
    }
}

/// The service manager, if one has named its socket in `NOTIFY_SOCKET`.
#[derive(Clone, Copy)]
struct Systemd {
    is_ours: bool,
}

impl Systemd {
    fn notify(self, states: &[NotifyState]) {
        if self.is_ours
            && let Err(error) = sd_notify::notify(states)
        {
            tracing::warn!("cannot reach systemd at NOTIFY_SOCKET: {error}");
        }
    }
}

/// The usual soft limit would run out long before the daemons' own bounds on connections.
pub fn raise_open_file_limit() -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_daemon_with_a_config_to_reload_raises_its_limit_on_open_files_too() {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: Some(256), maximum }).unwrap();
        let lifecycle = Lifecycle { supervised: true };
        let _end = lifecycle.begin_with(|| Ok(()), None).unwrap();
        assert_eq!(getrlimit(Resource::Nofile).current, maximum);
    }
}
