//! Things inside a process that workflows wait for: locks, queues and whatever else.

mod contention;
mod custom;
mod fair_queue;
mod locks;
mod polls;
mod pool;
mod queue;
mod recorder;

pub(crate) use self::contention::take_blame;
pub use self::custom::{Metered, Resource};
pub use self::locks::{Held, Mutex, RwLock, Semaphore};
pub use self::pool::{PoolError, ThreadPool};
pub use self::queue::{Queue, Rejected, Turn};
pub(crate) use self::recorder::declared;
pub use self::recorder::{Holding, Recorder, Waiting};
