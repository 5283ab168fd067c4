//! Giving back the memory in which the kernel's types were read.
#![allow(unsafe_code, reason = "no safe call makes glibc let go of freed memory")]

/// Those types are many megabytes of small allocations. Once they are freed, glibc would keep their
/// pages for ever, since a few live allocations lie above them.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, locks each arena, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
