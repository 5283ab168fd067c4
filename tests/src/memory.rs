//! Memory pressure, in a guest.

use crate::{Cgroup, Process, Run, number_after, read, require_guest, sh, write};

const HUGE_PAGES: &str = "/proc/sys/vm/nr_hugepages";
const LRU_GEN: &str = "/sys/kernel/mm/lru_gen/enabled";

/// The kernel's estimate of what can be had without swapping.
pub fn available_mib() -> f64 {
    number_after(&read("/proc/meminfo"), "MemAvailable:") / 1024.0
}

/// Those on the whole machine since it started.
pub fn oom_kills() -> f64 {
    number_after(&read("/proc/vmstat"), "oom_kill")
}

/// Makes the machine small, so that filling it takes little time.
pub struct Balloon(());

impl Balloon {
    /// Reserves huge pages, which are never touched, until so many MiB are available.
    pub fn leaving(mib: f64) -> Self {
        require_guest();
        write(HUGE_PAGES, (((available_mib() - mib) / 2.0) as u32).to_string());
        assert!(available_mib() < 1.2 * mib, "{} MiB are still available", available_mib());
        Self(())
    }

    /// Gives the memory back.
    pub fn deflate(&self) {
        write(HUGE_PAGES, "0");
    }
}

impl Drop for Balloon {
    fn drop(&mut self) {
        self.deflate();
    }
}

/// The kernel's way to choose what to evict, until this is dropped.
pub struct Lru(String);

impl Lru {
    /// Turns the multi-generational LRU on or off.
    pub fn set(is_multi_generational: bool) -> Self {
        require_guest();
        let before = read(LRU_GEN);
        write(LRU_GEN, if is_multi_generational { "y" } else { "n" });
        Self(before)
    }
}

impl Drop for Lru {
    fn drop(&mut self) {
        write(LRU_GEN, &self.0);
    }
}

/// A device of 64 GiB that stores nothing, and so takes no memory but its page cache.
pub struct NullDisk(String);

impl NullDisk {
    /// One that moves so many MiB a second, or with 0 any number. A request of more than a fiftieth of
    /// that never ends.
    pub fn make(mib_per_second: u32) -> Self {
        require_guest();
        let name = format!("null{}", fastrand::u32(..));
        let script = format!(
            "modprobe null_blk nr_devices=0; mountpoint -q /sys/kernel/config || \
             mount -t configfs none /sys/kernel/config; mkdir \"$0\"; cd \"$0\"; \
             echo 65536 > size; echo 4096 > blocksize; echo {mib_per_second} > mbps; echo 1 > power"
        );
        sh(script).arg(format!("/sys/kernel/config/nullb/{name}")).ok();
        Self(name)
    }

    /// Reads it from start to end through the page cache.
    pub fn read_in(&self, cgroup: &Cgroup) -> Process {
        cgroup.sh(format!("exec dd if=/dev/{} of=/dev/null bs=128k", self.0)).start()
    }

    /// Writes it likewise.
    pub fn write_in(&self, cgroup: &Cgroup) -> Process {
        cgroup.sh(format!("exec dd if=/dev/zero of=/dev/{} bs=128k", self.0)).start()
    }

    /// Its path in `/dev`.
    pub fn node(&self) -> String {
        format!("/dev/{}", self.0)
    }

    /// The bytes that the device has read.
    pub fn read_bytes(&self) -> f64 {
        let stat = read(format!("/sys/block/{}/stat", self.0));
        512.0 * stat.split_whitespace().flat_map(str::parse::<f64>).nth(2).expect("a count")
    }
}

impl Drop for NullDisk {
    fn drop(&mut self) {
        std::fs::remove_dir(format!("/sys/kernel/config/nullb/{}", self.0)).ok();
    }
}

/// Swap in compressed memory, until this is dropped.
pub struct Swap(());

impl Swap {
    /// So many MiB of it.
    pub fn on(mib: u32) -> Self {
        require_guest();
        let script = format!(
            "modprobe zram; echo {mib}M > /sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0"
        );
        sh(script).ok();
        Self(())
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        sh("swapoff /dev/zram0; echo 1 > /sys/block/zram0/reset").outcome();
    }
}
