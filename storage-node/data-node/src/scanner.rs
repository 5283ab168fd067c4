//! Reading every replica now and then, so that damage is found while other replicas are sound.

use std::thread;
use std::time::{Duration, Instant};

use tenantry_hdfs::Result;
use tenantry_hdfs::wire::Block;

use crate::Node;

const MIN_BYTES_PER_SECOND: f64 = 1_048_576.0;
/// A node that has just started has better things to do.
const FIRST_AFTER: Duration = Duration::from_secs(3600);

/// Goes through the volume once in each `period`, for as long as the process lives.
pub fn run(node: &Node, period: Duration) -> ! {
    thread::sleep(period.min(FIRST_AFTER));
    loop {
        let (began, mut blocks) = (Instant::now(), node.volume.blocks());
        let pace = (node.volume.used() as f64 / period.as_secs_f64()).max(MIN_BYTES_PER_SECOND);
        // No place is kept over a restart, so no replica may always come last.
        fastrand::shuffle(&mut blocks);
        // The volume itself reports what is corrupt.
        blocks.into_iter().for_each(|id| _ = scan(node, id, pace));
        thread::sleep(period.saturating_sub(began.elapsed()));
    }
}

fn scan(node: &Node, id: u64, pace: f64) -> Result<()> {
    let mut reading = node.volume.read(&Block { id, ..Block::default() })?;
    for piece in reading.pieces(0..reading.length()) {
        let size = piece.end - piece.start;
        node.reads.pass(size);
        reading.read(piece)?;
        thread::sleep(Duration::from_secs_f64(size as f64 / pace));
    }
    Ok(())
}
