//! Partitioning and sorting by parts of a key, which are named as for `sort`: `-k2,2nr -k1.3`.

use std::cmp::Ordering;

use anyhow::{Context, Result, ensure};

use crate::format::{java_hash, modulo};
use crate::{Partitioner, Settings};

pub struct Fields {
    separator: u8,
    parts: Vec<Part>,
}

/// Fields and bytes count from 1. A 0 means up to the end, of the key or of the field.
#[derive(Clone, Copy)]
struct Part {
    from: (usize, usize),
    to: (usize, usize),
    is_numeric: bool,
    is_reversed: bool,
}

impl Part {
    const WHOLE: Self = Self { from: (1, 1), to: (0, 0), is_numeric: false, is_reversed: false };

    fn parse(text: &str) -> Option<Self> {
        let position = |text: &str, byte: usize| {
            let text = text.trim_end_matches(['n', 'r']);
            let (field, byte) = text
                .split_once('.')
                .map_or((text, Ok(byte)), |(field, byte)| (field, byte.parse()));
            field.parse().ok().zip(byte.ok())
        };
        let (from, to) = text.split_once(',').unwrap_or((text, "0"));
        let from = position(from, 1).filter(|(field, byte)| *field > 0 && *byte > 0)?;
        Some(Self {
            from,
            to: position(to, 0)?,
            is_numeric: text.contains('n'),
            is_reversed: text.contains('r'),
        })
    }
}

impl Fields {
    pub fn for_order(settings: &Settings) -> Result<Self> {
        let options = settings.get("mapreduce.partition.keycomparator.options");
        Self::new(settings, options.unwrap_or_default())
    }

    pub fn for_partitions(settings: &Settings) -> Result<Self> {
        let first =
            settings.get("num.key.fields.for.partition").map(|it| format!("-k1,{}", it.trim()));
        let options = settings.get("mapreduce.partition.keypartitioner.options");
        Self::new(settings, first.as_deref().or(options).unwrap_or_default())
    }

    fn new(settings: &Settings, options: &str) -> Result<Self> {
        let name = "mapreduce.map.output.key.field.separator";
        let separator = settings.get(name).unwrap_or("\t").as_bytes();
        ensure!(separator.len() == 1, "{name} must be one byte");
        let (mut parts, mut usual, mut words) =
            (Vec::new(), Part::WHOLE, options.split_whitespace());
        while let Some(word) = words.next() {
            if let "-n" | "-r" | "-nr" | "-rn" = word {
                usual.is_numeric |= word.contains('n');
                usual.is_reversed |= word.contains('r');
                continue;
            }
            let text = if word == "-k" { words.next() } else { word.strip_prefix("-k") };
            parts
                .push(text.and_then(Part::parse).with_context(|| {
                    format!("{options:?} does not name fields as -k2,2nr does")
                })?);
        }
        for part in parts.iter_mut().filter(|part| !part.is_numeric && !part.is_reversed) {
            (part.is_numeric, part.is_reversed) = (usual.is_numeric, usual.is_reversed);
        }
        parts.extend((parts.is_empty() && !options.trim().is_empty()).then_some(usual));
        Ok(Self { separator: separator[0], parts })
    }

    /// None if the key ends before the part begins.
    fn cut<'a>(&self, key: &'a [u8], Part { from, to, .. }: &Part) -> Option<&'a [u8]> {
        let end_of = |field: usize| memchr::memchr_iter(self.separator, key).nth(field - 1);
        let start_of =
            |field: usize| if field == 1 { Some(0) } else { Some(end_of(field - 1)? + 1) };
        let start = Some(start_of(from.0)?.saturating_add(from.1 - 1))
            .filter(|start| *start < key.len())?;
        let end = match *to {
            (0, _) => None,
            (field, 0) => end_of(field),
            (field, byte) => start_of(field).map(|start| start.saturating_add(byte)),
        };
        Some(&key[start..end.unwrap_or(key.len()).clamp(start, key.len())])
    }

    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        let by_part = |part: &Part| {
            let order = match (self.cut(a, part), self.cut(b, part)) {
                (Some(a), Some(b)) if part.is_numeric => compare_numbers(a, b),
                (a, b) => a.cmp(&b),
            };
            if part.is_reversed { order.reverse() } else { order }
        };
        let whole = || if self.parts.is_empty() { a.cmp(b) } else { Ordering::Equal };
        self.parts.iter().map(by_part).find(|order| order.is_ne()).unwrap_or_else(whole)
    }
}

impl Partitioner for Fields {
    fn partition(&self, key: &[u8], reducers: u32) -> u32 {
        // Hadoop hashes the key as a Java string here, and that has no room for other bytes than UTF-8.
        let text = String::from_utf8_lossy(key);
        let hash = match self.parts.is_empty() {
            true => text
                .encode_utf16()
                .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into())),
            false => self
                .parts
                .iter()
                .filter_map(|part| self.cut(text.as_bytes(), part))
                .fold(0, java_hash),
        };
        modulo(hash, reducers)
    }
}

/// By the decimal numbers that they begin with, exactly. Text that begins with none is 0.
fn compare_numbers(a: &[u8], b: &[u8]) -> Ordering {
    fn digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    fn parse(text: &[u8]) -> (bool, (usize, &[u8], &[u8])) {
        let (whole, rest) = digits(text.strip_prefix(b"-").unwrap_or(text));
        let fraction = digits(rest.strip_prefix(b".").unwrap_or_default()).0;
        let whole = &whole[whole.iter().take_while(|digit| **digit == b'0').count()..];
        let fraction =
            &fraction[..fraction.iter().rposition(|digit| *digit != b'0').map_or(0, |at| at + 1)];
        (text.starts_with(b"-") && whole.len() + fraction.len() > 0, (whole.len(), whole, fraction))
    }
    match (parse(a), parse(b)) {
        ((true, a), (true, b)) => b.cmp(&a),
        ((false, a), (false, b)) => a.cmp(&b),
        ((true, _), (false, _)) => Ordering::Less,
        ((false, _), (true, _)) => Ordering::Greater,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted(options: &str, keys: &str) -> String {
        let mut settings = Settings::default();
        settings.set("map.output.key.field.separator", ":");
        let (fields, mut keys) =
            (Fields::new(&settings, options).unwrap(), Vec::from_iter(keys.split(' ')));
        keys.sort_by(|a, b| fields.compare(a.as_bytes(), b.as_bytes()));
        keys.join(" ")
    }

    #[test]
    fn numbers_sort_by_value() {
        assert_eq!(
            sorted("-n", "10 -0 9.5 -10 NA 009.25 -9.5 .5"),
            "-10 -9.5 -0 NA .5 009.25 9.5 10"
        );
    }

    #[test]
    fn parts_decide_in_turn_and_a_missing_one_comes_first() {
        assert_eq!(sorted("-k1,1 -k 2,2nr", "b:1 a a:9:x a:10"), "a:10 a:9:x a b:1");
        assert_eq!(sorted("-r -k2.2,2.2", "x:ab y:zc z:b"), "y:zc x:ab z:b");
    }

    #[test]
    fn what_names_no_field_is_refused() {
        for options in ["-k0", "-k", "-kx", "k1", "-k1,2z", "-k1.0"] {
            assert!(Fields::new(&Settings::default(), options).is_err(), "{options}");
        }
    }
}
