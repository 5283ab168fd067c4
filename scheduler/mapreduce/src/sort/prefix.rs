//! The start of a key as a number, which settles most comparisons without a look at the key.

const BYTES: usize = size_of::<u64>();

/// The width of a prefix: so many bytes, and then one for the key's length.
pub const BITS: u32 = 8 * (BYTES as u32 + 1);

/// Prefixes that differ are in the order of their keys' bytes.
#[inline]
pub fn of(key: &[u8]) -> u128 {
    let padded = || (0..).zip(key).map(|(at, byte)| u64::from(*byte) << (56 - 8 * at)).sum();
    let start = key.first_chunk().map_or_else(padded, |start| u64::from_be_bytes(*start));
    u128::from(start) << 8 | key.len().min(BYTES + 1) as u128
}

/// Whether all keys with this prefix are equal. Only its lowest byte is read.
#[inline]
pub fn is_whole(prefix: u128) -> bool {
    usize::from(prefix as u8) <= BYTES
}

#[test]
fn prefixes_never_contradict_their_keys() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut key =
        || Vec::from_iter((0..random.usize(..11)).map(|_| 0xff * u8::from(random.u8(..8) == 0)));
    for (a, b) in std::iter::repeat_with(|| (key(), key())).take(20_000) {
        let is_open = of(&a) == of(&b) && !is_whole(of(&a));
        assert!(is_open || of(&a).cmp(&of(&b)) == a.cmp(&b), "{a:?} {b:?}");
        assert_eq!(is_whole(of(&a)), a.len() <= BYTES);
    }
}
