//! Daemons that use the meter library, with a real agent and controller.

mod failures;
mod limits;
mod propagation;
mod trust;
