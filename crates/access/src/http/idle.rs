//! Noticing that a connection has no request under way.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// For the whole header of a connection's first request.
pub const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Likewise for a later one. Clients keep their idle connections for less.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Counts a connection's requests, each until its reply's body has been sent.
#[derive(Clone, Default)]
pub struct Requests(watch::Sender<usize>);

pub struct InFlight(Requests);

impl Requests {
    pub fn begin(&self) -> InFlight {
        self.0.send_modify(|count| *count += 1);
        InFlight(self.clone())
    }

    /// Ends when there has been none for too long, and says whether there ever was one.
    pub async fn await_idle(&self) -> bool {
        let mut count = self.0.subscribe();
        if timeout(FIRST_REQUEST_TIMEOUT, count.changed()).await.is_err() {
            return false;
        }
        while timeout(IDLE_TIMEOUT, count.changed()).await.is_ok() || *count.borrow() > 0 {}
        true
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}
