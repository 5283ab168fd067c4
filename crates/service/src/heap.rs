//! Giving freed memory back to the kernel.
//!
//! glibc keeps each thread's heap at the largest size that it has had. A checkpoint, a segment or
//! the kernel's types take many megabytes for a moment, and on another thread each time.
#![allow(unsafe_code, reason = "no safe call makes glibc let go of freed memory")]

use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_secs(60);

/// Never ends. Allocations wait during a trim, so this is not for a daemon whose calls must not pause.
pub async fn trim_periodically() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these take no pointer, lock the arenas, and change only settings.
    unsafe {
        // Unless they are set, both rise with the largest block that has been freed.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
    loop {
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes no pointer, locks the arenas, and touches only free memory.
        tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) }).await.ok();
        tokio::time::sleep(TRIM_EVERY).await;
    }
}
