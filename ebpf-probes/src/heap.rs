//! Giving back the memory in which the kernel's types were read, and keeping the heap small afterwards.
#![allow(unsafe_code, reason = "no safe call makes glibc let go of freed memory")]

/// Those types are many megabytes of small allocations. Once they are freed, glibc would keep their
/// pages for ever, since a few live allocations lie above them.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, locks the arenas, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Freeing the types' buffer raises the size from which glibc maps a block by itself. Left like
/// that, every table that grows leaves its earlier copies in the heap of its thread.
pub fn lower_mmap_threshold() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and changes only a setting, under the main arena's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}
