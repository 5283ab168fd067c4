//! The scheduler and MapReduce, on real daemons and beside Hadoop itself.

mod containers;
mod faults;
mod hadoop;
mod mapreduce;
mod metering;
mod mistakes;
mod queues;
mod tools;
