//! What a replica's bytes do in the page cache.
//!
//! Left to the kernel, a whole block would reach the disk at once when it is synced. Everybody else
//! would wait behind that, however slowly a limit had let it in.
#![allow(unsafe_code, reason = "no crate that we use has a safe sync_file_range")]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::fs::{Advice, fadvise};

/// A transfer has two of these on their way to the disk at most.
const STRIDE: u64 = 256 << 10;

/// Call it when `written` has been added to a file. It sends each full stride on its way, and waits
/// for the earlier ones. That makes nothing durable, but an error here is not reported again by a sync.
///
/// Transfers that share a limit move in step. So that their strides do not all end at once,
/// where they end depends on the block.
pub fn write_behind(file: &File, block: u64, written: Range<u64>) -> io::Result<()> {
    let shift = block % 4 * (STRIDE / 4);
    let [from, to] = [written.start, written.end]
        .map(|at| ((at + shift) / STRIDE * STRIDE).saturating_sub(shift));
    if from == to {
        return Ok(());
    }
    sync_range(file, from..to, libc::SYNC_FILE_RANGE_WRITE)?;
    sync_range(file, from.saturating_sub(to - from)..from, libc::SYNC_FILE_RANGE_WAIT_BEFORE)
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
