//! YARN's exit codes for a container that has not ended by itself. Masters decide by these whether
//! a task has failed.

/// It was released, or lost with its node.
pub const ABORTED: i32 = -100;
/// Another queue has been given its resources.
pub const PREEMPTED: i32 = -102;
/// It used more than its memory.
pub const OUT_OF_MEMORY: i32 = -104;
/// Its master has told its node to stop it.
pub const STOPPED_BY_MASTER: i32 = -105;
/// For any other reason, such as a file that could not be fetched.
pub const UNKNOWN: i32 = -1000;
