//! Telling a daemon that has stopped from one that is delaying a throttled call.
//!
//! A throttle can hold a reply for minutes, so no timeout can tell. But a daemon that runs answers
//! a new connection at once, if only to refuse it.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use tenantry_access::Stream;

use crate::dial::connect;

/// The idle time after which a daemon is probed, and then again and again.
pub const PROBE_AFTER: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// An unknown version, both in RPC and in data transfer.
const PROBE: [u8; 7] = [0; 7];

/// Lets I/O on `stream` wait up to `timeout`, for as long as the daemon at `HOST:PORT` answers probes.
pub fn probe_on_stall(stream: &Stream, address: String, timeout: Duration) -> io::Result<()> {
    stream.on_stall(PROBE_AFTER.min(timeout), move |idle| idle < timeout && responds(&address))
}

/// Whether the daemon replies, or at least hangs up.
fn responds(address: &str) -> bool {
    connect(address, PROBE_TIMEOUT).is_ok_and(|mut stream| {
        let outcome = stream.write_all(&PROBE).and_then(|()| stream.read(&mut [0]));
        !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    })
}
