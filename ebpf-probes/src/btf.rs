//! Cuts the kernel's BTF down to the types that the probes can refer to.
//!
//! aya searches all of the kernel's types, some 150,000, for each type of each object. That would be
//! most of the time that an agent takes to start. The layout is in the kernel's `Documentation/bpf/btf.rst`.

use std::collections::HashSet;
use std::ops::Range;

use aya::{Btf, Endianness};
use object::{Object as _, ObjectSection};

use crate::Object;

const MAGIC: u16 = 0xeb9f;
const HEADER_BYTES: usize = 24;
/// A type begins with its name, its kind and count of members, and its size or the type that it refers to.
const TYPE_WORDS: usize = 3;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// The running kernel's types that have a name in any probe, and all that those hold by value.
/// They give the same relocations as the whole, but have other IDs. It is `None` if the kernel's BTF
/// cannot be read, or has a kind of type that is not known here.
pub fn relocation_btf() -> Option<Btf> {
    let mut names = HashSet::new();
    for probe in Object::ALL {
        let section =
            object::File::parse(probe.bytes).ok()?.section_by_name(".BTF")?.data().ok()?;
        // This adds pieces of its records too, which at worst keep a type that is not needed.
        names.extend(section.split(|byte| *byte == 0).map(without_flavour));
    }
    let whole = std::fs::read("/sys/kernel/btf/vmlinux").ok()?;
    Btf::parse(&Types::parse(&whole)?.subset(&names)?, Endianness::default()).ok()
}

/// CO-RE takes `name___flavour` for `name`.
fn without_flavour(name: &[u8]) -> &[u8] {
    &name[..name.windows(3).position(|part| matches!(part, b"___")).unwrap_or(name.len())]
}

struct Types<'a> {
    /// The magic number, the version and the flags.
    preamble: u32,
    words: Vec<u32>,
    /// Where each type is in `words`. IDs start at 1, since 0 is `void`.
    places: Vec<Range<usize>>,
    strings: &'a [u8],
}

impl<'a> Types<'a> {
    fn parse(btf: &'a [u8]) -> Option<Self> {
        let header: [u32; 6] = bytemuck::pod_read_unaligned(btf.get(..HEADER_BYTES)?);
        let [_, body, types_at, types_length, strings_at, strings_length] =
            header.map(|word| word as usize);
        btf.starts_with(&MAGIC.to_ne_bytes()).then_some(())?;
        let strings = btf.get(body + strings_at..)?.get(..strings_length)?;
        let (words, _) = btf.get(body + types_at..)?.get(..types_length)?.as_chunks();
        let words: Vec<u32> = words.iter().map(|word| u32::from_ne_bytes(*word)).collect();

        let (mut places, mut start) = (Vec::new(), 0);
        while start < words.len() {
            let end = start + length_of(words.get(start..start + TYPE_WORDS)?)?;
            places.push(start..end);
            start = end;
        }
        (start == words.len()).then_some(Self { preamble: header[0], words, places, strings })
    }

    fn is_named_in(&self, record: &[u32], names: &HashSet<&[u8]>) -> bool {
        let name = || self.strings.get(record[0] as usize..)?.split(|byte| *byte == 0).next();
        matches!(kind_of(record), STRUCT | UNION | ENUM | ENUM64 | TYPEDEF)
            && name().is_some_and(|name| !name.is_empty() && names.contains(without_flavour(name)))
    }

    /// As BTF of its own.
    fn subset(&self, names: &HashSet<&[u8]>) -> Option<Vec<u8>> {
        let record = |index: usize| self.words.get(self.places.get(index)?.clone());
        let is_root = |index: &usize| record(*index).is_some_and(|it| self.is_named_in(it, names));
        let mut kept: Vec<usize> = (0..self.places.len()).filter(is_root).collect();
        let mut new_ids = vec![0; self.places.len()];
        (1..).zip(&kept).for_each(|(id, index)| new_ids[*index] = id);

        let (mut words, mut done) = (Vec::new(), 0);
        while let Some(&index) = kept.get(done) {
            let mut copy = record(index)?.to_vec();
            // No relocation looks behind a pointer, and through them every type leads to all others.
            if kind_of(&copy) == POINTER {
                copy[2] = 0;
            }
            for at in references_of(&copy) {
                let Some(target) = (copy[at] as usize).checked_sub(1) else { continue };
                if *new_ids.get(target)? == 0 {
                    kept.push(target);
                    new_ids[target] = kept.len() as u32;
                }
                copy[at] = new_ids[target];
            }
            words.extend(copy);
            done += 1;
        }

        let [types, strings] = [size_of_val(&*words), self.strings.len()].map(|size| size as u32);
        let header = [self.preamble, HEADER_BYTES as u32, 0, types, types, strings];
        Some([bytemuck::cast_slice(&header), bytemuck::cast_slice(&words), self.strings].concat())
    }
}

fn kind_of(record: &[u32]) -> u32 {
    record[1] >> 24 & 0x7f
}

/// In words.
fn length_of(record: &[u32]) -> Option<usize> {
    let members = (record[1] & 0x00ff_ffff) as usize;
    let rest = match kind_of(record) {
        POINTER | FORWARD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNCTION | FLOAT | TYPE_TAG => {
            0
        }
        INT | VARIABLE | DECLARATION_TAG => 1,
        ARRAY => 3,
        ENUM | PROTOTYPE => 2 * members,
        STRUCT | UNION | SECTION | ENUM64 => 3 * members,
        _ => return None,
    };
    Some(TYPE_WORDS + rest)
}

/// Which words of a type are IDs, for the kinds that a data type can lead to.
fn references_of(record: &[u32]) -> Vec<usize> {
    match kind_of(record) {
        TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG => vec![2],
        ARRAY => vec![3, 4],
        STRUCT | UNION => (TYPE_WORDS + 1..record.len()).step_by(3).collect(),
        PROTOTYPE => (2..record.len()).step_by(2).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn btf_of(types: &[u32], strings: &[u8]) -> Vec<u8> {
        let length = size_of_val(types) as u32;
        let header = [u32::from(MAGIC) | 1 << 16, 24, 0, length, length, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(types), strings].concat()
    }

    #[test]
    fn a_struct_keeps_what_it_holds_and_not_what_it_points_to() {
        let strings = b"\0far\0near___old\0";
        let far = [1, STRUCT << 24, 0];
        let number = [0, INT << 24, 4, 32];
        let near =
            |[first, second]: [u32; 2]| [5, STRUCT << 24 | 2, 16, 0, first, 0, 0, second, 64];
        let pointer = |to| [0, POINTER << 24, to];
        let whole = btf_of(&[&far[..], &number, &pointer(1), &near([3, 2])].concat(), strings);
        let subset = Types::parse(&whole).unwrap().subset(&HashSet::from([&b"near"[..]]));
        let expected = [&near([2, 3])[..], &pointer(0), &number].concat();
        assert_eq!(subset.unwrap(), btf_of(&expected, strings));
    }

    #[test]
    fn an_unknown_kind_or_a_short_record_is_refused() {
        assert!(Types::parse(&btf_of(&[0, 31 << 24, 0], b"\0")).is_none());
        assert!(Types::parse(&btf_of(&[0, STRUCT << 24 | 1, 0], b"\0")).is_none());
    }
}
