//! Damaged copies of a file, for the tests of each stored format.

/// So many seeded copies: three in four have one bit flipped, and the rest are truncated. A long
/// run of zeros is chosen no more often than one other byte, since files are padded with those.
pub fn variants(bytes: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
    let is_padding = |at: &usize| bytes[at.saturating_sub(16)..=*at].iter().all(|byte| *byte == 0);
    let places: Vec<_> = (0..bytes.len()).filter(|at| !is_padding(at)).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| {
        let (mut copy, at) = (bytes.to_vec(), places[rng.usize(..places.len())]);
        match rng.u8(..8) {
            0 => copy.truncate(at),
            1 => copy.truncate(rng.usize(..bytes.len())),
            _ => copy[at] ^= 1 << rng.u8(..8),
        }
        copy
    })
}
