//! Decides which rates each target is to have. Nothing here has I/O or reads a clock.
//!
//! `allocation` splits each limit into a rate for each setting of each target. `yields` says which
//! limits to lift for a moment, because other work is waiting behind them.

pub mod allocation;
mod compensation;
mod throttle;
pub mod yields;
