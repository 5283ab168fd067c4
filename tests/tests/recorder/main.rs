//! Questions about the past: the recording, periods, incidents and the webhook.

mod clock;
mod episodes;
mod faults;
mod files;
mod hogs;
mod large_cluster;
mod metrics;
mod restart;
mod times;
mod webhook;
