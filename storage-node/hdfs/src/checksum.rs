//! A checksum for each chunk of a block.

use crate::wire::{Algorithm, Checksums};
use crate::{Kind, Result, bail, crc32c};

/// The size of one checksum, which is big-endian.
pub const SUM_BYTES: usize = 4;

const CHUNK_SIZES: std::ops::RangeInclusive<u32> = 1..=1 << 20;

/// An algorithm and a chunk size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheme {
    algorithm: Algorithm,
    chunk_size: u32,
}

impl Scheme {
    /// What Hadoop writes by default.
    pub const DEFAULT: Self =
        Self { algorithm: Algorithm::Crc32c, chunk_size: crc32c::CHUNK_BYTES as u32 };

    /// The algorithm.
    pub fn algorithm(self) -> Algorithm {
        self.algorithm
    }

    /// The bytes under one checksum.
    pub fn chunk_size(self) -> u64 {
        self.chunk_size.into()
    }

    /// Where the chunk with the byte at `offset` starts.
    pub fn chunk_start(self, offset: u64) -> u64 {
        offset - offset % self.chunk_size()
    }

    /// The size of the checksums of so many bytes.
    pub fn sums_size(self, length: u64) -> u64 {
        length.div_ceil(self.chunk_size()) * SUM_BYTES as u64
    }

    /// The checksum of each chunk, of which the last may be short.
    pub fn sums(self, data: &[u8]) -> impl Iterator<Item = [u8; SUM_BYTES]> {
        let sum = match self.algorithm {
            Algorithm::Crc32 => crc_fast::crc32_iso_hdlc,
            _ => crc_fast::crc32_iscsi,
        };
        let (groups, rest) = if self == Self::DEFAULT { data.as_chunks() } else { (&[][..], data) };
        let rest = rest.chunks(self.chunk_size as usize).map(sum);
        groups.iter().flat_map(crc32c::of_group).chain(rest).map(u32::to_be_bytes)
    }

    /// Checks `data`, which is at `offset` in its block.
    pub fn verify(self, data: &[u8], sums: &[u8], offset: u64) -> Result<()> {
        if sums.len() as u64 != self.sums_size(data.len() as u64) {
            bail!(Kind::Checksum, "the checksums do not cover the data");
        }
        match self.sums(data).zip(sums.chunks(SUM_BYTES)).position(|(real, said)| real != said) {
            Some(chunk) => {
                let at = offset.saturating_add(chunk as u64 * self.chunk_size());
                Err(Kind::Checksum.because(format!("the chunk at byte {at} fails its checksum")))
            }
            None => Ok(()),
        }
    }
}

impl TryFrom<Checksums> for Scheme {
    type Error = crate::Exception;

    fn try_from(said: Checksums) -> Result<Self> {
        let (algorithm, chunk_size) = (said.algorithm(), said.chunk_size);
        if algorithm == Algorithm::None || !CHUNK_SIZES.contains(&chunk_size) {
            bail!(
                Kind::Unsupported,
                "checksums must be CRC32 or CRC32C, over chunks of at most 1 MiB"
            );
        }
        Ok(Self { algorithm, chunk_size })
    }
}

impl From<Scheme> for Checksums {
    fn from(scheme: Scheme) -> Self {
        Self { algorithm: scheme.algorithm.into(), chunk_size: scheme.chunk_size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_algorithms_give_their_published_check_values() {
        let sum = |algorithm| Scheme { algorithm, chunk_size: 9 }.sums(b"123456789").next();
        assert_eq!(sum(Algorithm::Crc32), Some(0xcbf4_3926_u32.to_be_bytes()));
        assert_eq!(sum(Algorithm::Crc32c), Some(0xe306_9283_u32.to_be_bytes()));
    }

    #[test]
    fn chunks_that_are_summed_side_by_side_get_the_librarys_sums() {
        let mut data = vec![0; 5000];
        fastrand::Rng::with_seed(1).fill(&mut data);
        let alone = data.chunks(512).map(|chunk| crc_fast::crc32_iscsi(chunk).to_be_bytes());
        assert!(Scheme::DEFAULT.sums(&data).eq(alone));
    }

    #[test]
    fn a_flipped_bit_is_found_and_placed() {
        let mut data = vec![7; 1300];
        let sums: Vec<u8> = Scheme::DEFAULT.sums(&data).flatten().collect();
        assert_eq!(Scheme::DEFAULT.verify(&data, &sums, 0), Ok(()));
        assert!(Scheme::DEFAULT.verify(&data, &sums[..8], 0).is_err());
        data[1299] ^= 1;
        assert!(Scheme::DEFAULT.verify(&data, &sums, 512).unwrap_err().message.contains("1536"));
    }
}
