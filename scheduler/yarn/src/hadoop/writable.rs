//! Hadoop's `Writable` encoding of numbers and of byte strings.

use anyhow::Context;

/// Appends a number that is not negative, as `WritableUtils.writeVLong` does.
pub fn put_number(out: &mut Vec<u8>, number: u64) {
    if number < 128 {
        return out.push(number as u8);
    }
    let digits = &number.to_be_bytes()[number.leading_zeros() as usize / 8..];
    out.push((-112 - digits.len() as i8).cast_unsigned());
    out.extend(digits);
}

/// Appends bytes or a `Text`, behind their length.
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend(bytes);
}

/// Takes what [`put_number`] has appended.
pub fn take_number(input: &mut &[u8]) -> anyhow::Result<u64> {
    match input.split_off_first().context("it ends too soon")?.cast_signed() {
        small @ 0.. => Ok(small as u64),
        marker @ -120..-112 => {
            let digits = input.split_off(..(-112 - marker) as usize).context("it ends too soon")?;
            Ok(digits.iter().fold(0, |number, digit| number << 8 | u64::from(*digit)))
        }
        _ => anyhow::bail!("a count is negative"),
    }
}

/// Takes what [`put_bytes`] has appended.
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> anyhow::Result<&'a [u8]> {
    let length = take_number(input)?.try_into()?;
    input.split_off(..length).context("it ends too soon")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_hadoops_encoding() {
        let known: [(u64, &[u8]); 4] =
            [(0, &[0]), (127, &[127]), (128, &[0x8f, 128]), (70_000, &[0x8d, 1, 0x11, 0x70])];
        for (number, mut bytes) in known {
            let mut written = Vec::new();
            put_number(&mut written, number);
            assert_eq!(written, bytes);
            assert_eq!(take_number(&mut bytes).unwrap(), number);
        }
        assert!(take_number(&mut &[0x8d, 1][..]).is_err());
        assert!(take_number(&mut &[0xff][..]).is_err());
    }
}
