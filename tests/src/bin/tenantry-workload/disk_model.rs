//! How the test disks behave: their speed, and their write cache.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use clap::Args;

const PAGE: usize = 4096;

pub trait DiskModel {
    fn bytes(&self) -> usize {
        256 << 20
    }

    /// Comes before each read, and each write of `data`.
    fn access(&mut self, _image: &[u8], _place: Range<usize>, _data: Option<&[u8]>) {}

    /// False if it has no cache to flush.
    fn flush(&mut self) -> bool {
        false
    }

    /// A test sends a command by looking up a file of that name.
    fn on_command(&mut self, _image: &mut [u8], _command: &str) {}
}

/// As slow as a spinning disk, except between the commands `fast` and `slow`.
#[derive(Args)]
pub struct Slow {
    #[arg(long, default_value_t = 256)]
    mib: usize,
    /// What each access takes
    #[arg(long, default_value_t = 2000)]
    seek_micros: u64,
    /// And each byte
    #[arg(long, default_value_t = 10)]
    byte_nanos: u64,
    /// Have a write cache, whose flush takes as long as an access
    #[arg(long)]
    flushes: bool,
    #[arg(skip)]
    is_fast: bool,
}

impl DiskModel for Slow {
    fn bytes(&self) -> usize {
        self.mib << 20
    }

    fn access(&mut self, _: &[u8], place: Range<usize>, _: Option<&[u8]>) {
        if !self.is_fast {
            let nanos = 1000 * self.seek_micros + self.byte_nanos * place.len() as u64;
            sleep(Duration::from_nanos(nanos));
        }
    }

    fn flush(&mut self) -> bool {
        if self.flushes {
            self.access(&[], 0..0, None);
        }
        self.flushes
    }

    fn on_command(&mut self, _: &mut [u8], command: &str) {
        self.is_fast = command == "fast" || (self.is_fast && command != "slow");
    }
}

/// Has a write cache. At `cut` its power fails: of the pages that were not flushed, some
/// get to the disk and some don't. It seems to work on, so that it can be unmounted, until the command
/// `restore` brings back what it had at that moment.
#[derive(Default)]
pub struct Volatile {
    /// What was at each place before a write that may yet be lost.
    undo: Vec<(usize, Vec<u8>)>,
    cached: Vec<(usize, Vec<u8>)>,
    is_cut: bool,
    cuts: u64,
}

impl DiskModel for Volatile {
    fn access(&mut self, image: &[u8], place: Range<usize>, data: Option<&[u8]>) {
        let Some(data) = data else { return };
        self.undo.push((place.start, image[place.clone()].to_vec()));
        if !self.is_cut {
            self.cached.extend(place.step_by(PAGE).zip(data.chunks(PAGE).map(<[u8]>::to_vec)));
        }
    }

    fn flush(&mut self) -> bool {
        if !self.is_cut {
            self.undo.clear();
            self.cached.clear();
        }
        true
    }

    fn on_command(&mut self, image: &mut [u8], command: &str) {
        self.is_cut |= command == "cut";
        if command == "restore" {
            let mut rng = fastrand::Rng::with_seed(self.cuts);
            let survivors = self.cached.drain(..).filter(|_| rng.bool());
            for (start, bytes) in self.undo.drain(..).rev().chain(survivors) {
                image[start..][..bytes.len()].copy_from_slice(&bytes);
            }
            (self.is_cut, self.cuts) = (false, self.cuts + 1);
        }
    }
}
