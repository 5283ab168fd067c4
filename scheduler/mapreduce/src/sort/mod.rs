//! Sorting more than fits in memory.
//!
//! A map's records gather in a `buffer`, which spills them as sorted *runs*. A `merge` makes one of
//! many, at the end of a map and all through a reducer. Records with equal keys stay in the order
//! of the input, since each carries the number of its map.

mod batch;
mod buffer;
mod merge;
mod prefix;
mod run;
mod source;
#[cfg(test)]
mod tests;

pub use self::buffer::sort;
pub use self::merge::{Merge, merge_down};
pub use self::run::{Disk, Run, RunWriter, Segment};
pub use self::source::Source;
