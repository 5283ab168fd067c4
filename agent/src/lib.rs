//! Names workflows, reads the probes and applies throttles on one host.
