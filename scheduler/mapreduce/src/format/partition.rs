//! Which reducer gets a key.

use anyhow::Result;

use super::Partitioner;
use crate::Settings;

/// The setting with the first key of each reducer but the first, in hexadecimal.
pub const BOUNDARIES: &str = "tenantry.partition.boundaries";

impl<F: Fn(&[u8], u32) -> u32 + Sync> Partitioner for F {
    fn partition(&self, key: &[u8], reducers: u32) -> u32 {
        self(key, reducers)
    }
}

/// Hashes a key as Hadoop hashes text, so that it lands in the same part file.
#[derive(Clone, Copy, Debug)]
pub struct HashPartitioner;

impl Partitioner for HashPartitioner {
    fn partition(&self, key: &[u8], reducers: u32) -> u32 {
        modulo(java_hash(1, key), reducers)
    }
}

/// Java's bytes are signed.
pub fn java_hash(seed: i32, bytes: &[u8]) -> i32 {
    bytes
        .iter()
        .fold(seed, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.cast_signed().into()))
}

pub fn modulo(hash: i32, reducers: u32) -> u32 {
    (hash & i32::MAX).cast_unsigned() % reducers
}

/// Ends a pair's first half, in which every zero is followed by an escape byte. So a half sorts before
/// any that it begins.
pub const DIVIDER: [u8; 2] = [0, 1];

pub fn first_of_pair(key: &[u8]) -> &[u8] {
    &key[..key.windows(2).position(|pair| pair == DIVIDER).unwrap_or(key.len())]
}

pub struct TotalOrder(Vec<Vec<u8>>);

impl TotalOrder {
    pub fn of(settings: &Settings) -> Result<Self> {
        let listed = settings.get(BOUNDARIES).unwrap_or_default().split_terminator(',');
        Ok(Self(listed.map(hex::decode).collect::<Result<_, _>>()?))
    }

    /// The setting that partitions a `sample` of keys evenly.
    pub fn boundaries(mut sample: Vec<Vec<u8>>, reducers: u32) -> String {
        sample.sort_unstable();
        let firsts = (1..reducers as usize)
            .filter_map(|at| sample.get(at * sample.len() / reducers as usize));
        firsts.map(|key| hex::encode(key) + ",").collect()
    }
}

impl Partitioner for TotalOrder {
    fn partition(&self, key: &[u8], _: u32) -> u32 {
        self.0.partition_point(|first| **first <= *key) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_hashes_as_in_hadoop() {
        assert_eq!(
            ["a", "hello", "é"].map(|key| java_hash(1, key.as_bytes())),
            [128, 127_791_473, -1017]
        );
        assert_eq!(java_hash(0, b"hello"), 99_162_322);
    }

    #[test]
    fn a_sample_is_partitioned_evenly_and_in_order() {
        let mut settings = Settings::default();
        settings.set(
            BOUNDARIES,
            TotalOrder::boundaries((0..90).rev().map(|key| vec![key]).collect(), 3),
        );
        let order = TotalOrder::of(&settings).unwrap();
        assert_eq!(
            [0, 29, 30, 59, 60, 255].map(|key| order.partition(&[key], 3)),
            [0, 0, 1, 1, 2, 2]
        );
    }
}
