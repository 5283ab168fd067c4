//! Giving back the memory in which the kernel's types were read, and keeping the heap small afterwards.
#![allow(unsafe_code, reason = "no safe call makes glibc let go of freed memory")]

/// Those types are many megabytes of small allocations. Once they are freed, glibc would keep their
/// pages for ever, since a few live allocations lie above them.
///
/// Freeing their buffer has also raised the size from which glibc maps a block by itself. Left like
/// that, every table that grows leaves its earlier copies in the heap of its thread.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: neither takes a pointer, both lock the arenas, and they touch only free memory.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::malloc_trim(0);
    }
}
