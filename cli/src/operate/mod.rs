//! The commands that concern all masters at once: `status`, `drain`, `backup` and `restore`.

mod backup;
mod drain;
mod masters;
mod status;

pub use self::backup::{Backup, Restore};
pub use self::drain::Drain;
pub use self::status::Status;
