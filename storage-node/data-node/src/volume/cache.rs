//! What a replica's bytes do in the page cache.
//!
//! Left to the kernel, a whole block would reach the disk at once when it is synced. Everybody else
//! would wait behind that, however slowly a limit had let it in.
#![allow(unsafe_code, reason = "no crate that we use has a safe sync_file_range")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

/// A transfer has two strides on their way to the disk at most. Each is a multiple of this.
const MIN_STRIDE: u64 = 256 << 10;
const MAX_STRIDE: u64 = 2 << 20;
/// Longer strides take less CPU and keep a fast disk busy, so they grow until one takes this long.
const STRIDE_TIME: Duration = Duration::from_millis(4);

/// Sends a growing file to the disk in strides. That makes nothing durable.
pub struct WriteBehind {
    /// Transfers that share a limit move in step. So that their strides do not all end at once,
    /// where they end depends on the block.
    shift: u64,
    stride: u64,
    /// The last stride, and when the one before it had been written.
    sent: Range<u64>,
    sent_at: Option<Instant>,
}

impl WriteBehind {
    pub fn new(block: u64, length: u64) -> Self {
        let shift = block % 4 * (MIN_STRIDE / 4);
        Self { shift, stride: MIN_STRIDE, sent: length..length, sent_at: None }
    }

    /// Call it when the file has grown to `length`. It sends any full stride, and waits for the one
    /// before. An error here is not reported again by a sync.
    pub fn advance(&mut self, file: &File, length: u64) -> io::Result<()> {
        let end = ((length + self.shift) / MIN_STRIDE * MIN_STRIDE).saturating_sub(self.shift);
        if end <= self.sent.end + self.stride - MIN_STRIDE {
            return Ok(());
        }
        let earlier = self.sent.clone();
        self.sent = earlier.end..end;
        sync_range(file, self.sent.clone(), libc::SYNC_FILE_RANGE_WRITE)?;
        sync_range(file, earlier.clone(), libc::SYNC_FILE_RANGE_WAIT_BEFORE)?;
        let now = Instant::now();
        if let Some(before) = self.sent_at.replace(now) {
            // In this time the disk has written the one, and the other has arrived.
            let bytes = (earlier.end - earlier.start).min(end - earlier.end);
            self.stride = next_stride(bytes, now - before);
        }
        Ok(())
    }
}

/// After one of so many `bytes` has taken so long.
fn next_stride(bytes: u64, took: Duration) -> u64 {
    let fitting = bytes as f64 * STRIDE_TIME.div_duration_f64(took).min(2.0);
    (fitting as u64 / MIN_STRIDE * MIN_STRIDE).clamp(MIN_STRIDE, MAX_STRIDE)
}

fn sync_range(file: &File, range: Range<u64>, flags: libc::c_uint) -> io::Result<()> {
    // To the kernel, no bytes would mean all up to the end.
    if range.is_empty() {
        return Ok(());
    }
    let [start, length] = [range.start, range.end - range.start].map(u64::cast_signed);
    // SAFETY: it takes no pointer, and the borrow keeps the descriptor open.
    match unsafe { libc::sync_file_range(file.as_raw_fd(), start, length, flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Drops a file's clean pages. If that fails, they only stay.
pub fn drop_pages(file: &File) {
    fadvise(file, 0, None, Advice::DontNeed).ok();
}

#[test]
fn a_stride_grows_only_while_the_disk_writes_it_in_a_few_milliseconds() {
    let settled = |megabytes_per_second: u64, first: u64| {
        let took = |bytes| Duration::from_micros(bytes / megabytes_per_second);
        (0..5).fold(first, |bytes, _| next_stride(bytes, took(bytes))) >> 10
    };
    assert_eq!([20, 120, 300, 3000].map(|rate| settled(rate, MIN_STRIDE)), [256, 256, 1024, 2048]);
    assert_eq!(settled(20, MAX_STRIDE), 256);
    assert_eq!(next_stride(MIN_STRIDE, Duration::ZERO), 2 * MIN_STRIDE);
}
