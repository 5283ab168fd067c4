//! Daemons that use the meter library, with a real agent and controller.

mod carrying;
mod failures;
mod limits;
mod trust;
