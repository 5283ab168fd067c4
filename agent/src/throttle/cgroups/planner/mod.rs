//! Decides which rates each target is to have. Nothing here has I/O or reads a clock.
//!
//! `allocation` splits each limit into a rate for each setting of each target. `yields` says which
//! limits to lift for a moment, because other work is waiting behind them. `memory` splits the limits
//! on memory, and `memory_ceiling` keeps each target's part from stalling it.

pub mod allocation;
mod compensation;
pub mod memory;
pub mod memory_ceiling;
mod rounding;
mod swapping;
mod throttle;
pub mod yields;
