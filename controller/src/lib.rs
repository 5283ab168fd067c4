//! Keeps the ledger and the limits of a cluster.
