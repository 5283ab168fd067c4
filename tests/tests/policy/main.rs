//! `explain` and the policies, on real contention. The benchmarks hold the same runs to tighter targets.

mod calls;
mod experiments;
mod explain;
mod fairness;
mod servers;
mod simulate;
mod slo;
mod trust;
