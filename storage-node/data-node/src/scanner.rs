//! The block scanner reads every replica periodically, to find corruption while other replicas are healthy.

use std::thread;
use std::time::{Duration, Instant};

use tenantry_hdfs::Result;
use tenantry_hdfs::wire::Block;

use crate::Node;

const MIN_BYTES_PER_SECOND: f64 = 1_048_576.0;
/// A node that has just started is busy with other work.
const FIRST_AFTER: Duration = Duration::from_secs(3600);

/// Goes through the volume once in each `period`, for as long as the process lives.
pub fn run(node: &Node, period: Duration) -> ! {
    thread::sleep(period.min(FIRST_AFTER));
    loop {
        let (began, mut blocks) = (Instant::now(), node.volume.blocks());
        let rate = (node.volume.used() as f64 / period.as_secs_f64()).max(MIN_BYTES_PER_SECOND);
        // A restart begins the scan anew, so in a fixed order the last replicas might never be read.
        fastrand::shuffle(&mut blocks);
        // The volume itself reports what is corrupt.
        blocks.into_iter().for_each(|id| _ = scan(node, id, rate));
        thread::sleep(period.saturating_sub(began.elapsed()));
    }
}

fn scan(node: &Node, id: u64, rate: f64) -> Result<()> {
    let mut reader = node.volume.read(&Block { id, ..Block::default() })?;
    for piece in reader.pieces(0..reader.length) {
        let size = piece.end - piece.start;
        node.reads.throttle(size);
        reader.read(piece)?;
        thread::sleep(Duration::from_secs_f64(size as f64 / rate));
    }
    Ok(())
}
