//! A workflow's present memory and pressure.

use std::ops::AddAssign;

/// Figures that go up and down. A pressure is the part of the last ten seconds, from 0 to 1, in
/// which some task was stalled on that resource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Levels {
    /// Memory charged, page cache included.
    pub memory_bytes: Option<u64>,
    /// The part of that which is anonymous.
    pub anon_bytes: Option<u64>,
    /// The part that is page cache, with tmpfs and shared memory.
    pub cached_bytes: Option<u64>,
    /// The part that the kernel can take back without swap.
    pub reclaimable_bytes: Option<u64>,
    /// What it has in swap.
    pub swap_bytes: Option<u64>,
    /// Stalls for a CPU.
    pub cpu_pressure: Option<f64>,
    /// Stalls for memory.
    pub memory_pressure: Option<f64>,
    /// Stalls for I/O.
    pub io_pressure: Option<f64>,
}

/// Memory adds up. Stalls overlap in time and do not, so the worst one stands for all.
impl AddAssign<&Self> for Levels {
    fn add_assign(&mut self, other: &Self) {
        let worst = |a: Option<f64>, b| a.into_iter().chain(b).reduce(f64::max);
        let sum = |a: Option<u64>, b| a.into_iter().chain(b).reduce(u64::saturating_add);
        *self = Self {
            memory_bytes: sum(self.memory_bytes, other.memory_bytes),
            anon_bytes: sum(self.anon_bytes, other.anon_bytes),
            cached_bytes: sum(self.cached_bytes, other.cached_bytes),
            reclaimable_bytes: sum(self.reclaimable_bytes, other.reclaimable_bytes),
            swap_bytes: sum(self.swap_bytes, other.swap_bytes),
            cpu_pressure: worst(self.cpu_pressure, other.cpu_pressure),
            memory_pressure: worst(self.memory_pressure, other.memory_pressure),
            io_pressure: worst(self.io_pressure, other.io_pressure),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_adds_up_and_pressure_does_not() {
        let mut levels =
            Levels { memory_bytes: Some(1), io_pressure: Some(0.5), ..Levels::default() };
        levels += &Levels { memory_bytes: Some(2), io_pressure: Some(0.25), ..Levels::default() };
        assert_eq!((levels.memory_bytes, levels.io_pressure), (Some(3), Some(0.5)));
        assert_eq!(levels.cpu_pressure, None);
    }
}
