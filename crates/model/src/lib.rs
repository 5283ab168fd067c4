//! Workflows, units, usage and limits.
