//! Typed keys and values as bytes.

use anyhow::{Context, Result};

use crate::format::{DIVIDER, first_of_pair};

/// A key or a value. The encodings here sort as their types do, so the engine compares only bytes.
pub trait Datum: Sized {
    /// Appends its encoding.
    fn encode(&self, bytes: &mut Vec<u8>);
    /// From the whole of an encoding.
    fn decode(bytes: &[u8]) -> Result<Self>;
}

impl Datum for () {
    fn encode(&self, _: &mut Vec<u8>) {}

    fn decode(_: &[u8]) -> Result<Self> {
        Ok(())
    }
}

impl Datum for Vec<u8> {
    fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self);
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(bytes.into())
    }
}

impl Datum for String {
    fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(self.as_bytes());
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(str::from_utf8(bytes)?.into())
    }
}

impl Datum for u64 {
    fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(&self.to_be_bytes());
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(Self::from_be_bytes(bytes.try_into()?))
    }
}

impl Datum for i64 {
    fn encode(&self, bytes: &mut Vec<u8>) {
        (self ^ Self::MIN).cast_unsigned().encode(bytes);
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(u64::decode(bytes)?.cast_signed() ^ Self::MIN)
    }
}

/// Follows every zero in the first half of a pair.
const ESCAPE: u8 = 0xff;

impl<A: Datum, B: Datum> Datum for (A, B) {
    fn encode(&self, bytes: &mut Vec<u8>) {
        let mut first = Vec::new();
        self.0.encode(&mut first);
        for byte in first {
            bytes.push(byte);
            bytes.extend((byte == 0).then_some(ESCAPE));
        }
        bytes.extend(DIVIDER);
        self.1.encode(bytes);
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let escaped = first_of_pair(bytes);
        let second = bytes.get(escaped.len() + DIVIDER.len()..).context("it is no pair")?;
        let kept = escaped.iter().enumerate().filter(|(at, _)| *at == 0 || escaped[at - 1] != 0);
        let first: Vec<u8> = kept.map(|(_, byte)| *byte).collect();
        Ok((A::decode(&first)?, B::decode(second)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_come_back_and_sort_as_their_values() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut key = || {
            let text = (0..random.usize(..4))
                .map(|_| [0, 1, 0xff][random.usize(..3)])
                .collect::<Vec<u8>>();
            let key = ((text, random.i64(-2..2)), random.u64(..2) << 40);
            let mut bytes = Vec::new();
            key.encode(&mut bytes);
            assert_eq!(key, Datum::decode(&bytes).unwrap());
            (key, bytes)
        };
        for _ in 0..5000 {
            let (a, b) = (key(), key());
            assert_eq!(a.0.cmp(&b.0), a.1.cmp(&b.1), "{a:?} {b:?}");
        }
    }
}
