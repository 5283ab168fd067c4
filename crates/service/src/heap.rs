//! Giving freed memory back to the kernel.
//!
//! glibc keeps each thread's heap at the largest size that it has had. A checkpoint, a segment or
//! the kernel's types take many megabytes for a moment, and on another thread each time.
#![allow(unsafe_code, reason = "no safe call makes glibc let go of freed memory")]

use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_secs(60);

/// Gives back the free pages, and keeps large blocks out of the heaps from now on.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these take no pointer, lock the arenas, and touch only settings and free memory.
    unsafe {
        // Unless they are set, both rise with the largest block that has been freed.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        libc::malloc_trim(0);
    }
}

/// Never ends. Allocations wait during a trim, so this is not for a daemon with a very large heap
/// and calls that must not pause.
pub async fn trim_periodically() {
    loop {
        tokio::task::spawn_blocking(trim).await.ok();
        tokio::time::sleep(TRIM_EVERY).await;
    }
}
