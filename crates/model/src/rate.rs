//! Rates, as people type and read them.

use std::fmt;
use std::ops::RangeInclusive;

use bytesize::ByteSize;

/// What a rate counts in each second, or that it is a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Seconds of CPU time.
    Cores,
    /// Bytes.
    Bytes,
    /// Operations.
    Operations,
    /// Bytes that are held, and so no rate at all.
    Size,
    /// Bytes or operations, whichever a daemon has declared for its point.
    Declared,
}

/// A rate that a limit can have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    per_second: f64,
    unit: Unit,
}

/// Why some text or number is not a rate.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RateError {
    /// It does not start with a number, or its unit is not one of this point's.
    #[error("that is not a {}; write {}", .0.noun(), .0.spellings())]
    Malformed(Unit),
    /// It could mean bits or bytes, or lacks its `/s`.
    #[error("the unit is ambiguous; write {}", .0.spellings())]
    Ambiguous(Unit),
    /// It is zero, negative, or beyond what the kernel can enforce.
    #[error(
        "the {} must be from {} to {}; write {}",
        .0.noun(), .0.show(*.0.range().start()), .0.show(*.0.range().end()), .0.spellings()
    )]
    OutOfRange(Unit),
}

impl Unit {
    /// The name in JSON, unless only a daemon knows it.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Cores => Some("cores"),
            Self::Bytes => Some("bytes"),
            Self::Operations => Some("operations"),
            Self::Size => Some("size"),
            Self::Declared => None,
        }
    }

    /// The reverse of [`Self::name`].
    pub fn named(name: Option<&str>) -> Self {
        let mut known = [Self::Cores, Self::Bytes, Self::Operations, Self::Size].into_iter();
        known.find(|unit| unit.name() == name).unwrap_or(Self::Declared)
    }

    fn noun(self) -> &'static str {
        if self == Self::Size { "size" } else { "rate" }
    }

    fn spellings(self) -> &'static str {
        match self {
            Self::Cores => "a number of cores, such as 0.5",
            Self::Bytes => "it like 20MiB/s, 20MB/s or 100Mbit/s",
            Self::Operations => "it like 500/s",
            Self::Size => "it like 2GiB or 500MB",
            Self::Declared => "it like 500/s or 20MiB/s",
        }
    }

    /// The lower ends are the least that cgroups can express.
    fn range(self) -> RangeInclusive<f64> {
        match self {
            Self::Cores => 0.01..=1e6,
            Self::Bytes => 1000.0..=(1u64 << 50) as f64,
            Self::Operations => 2.0..=1e9,
            Self::Size => (16 << 20) as f64..=(1u64 << 50) as f64,
            Self::Declared => 0.1..=(1u64 << 50) as f64,
        }
    }

    /// Any amount per second, rounded for reading.
    pub fn show(self, per_second: f64) -> String {
        let rounded = |scale: f64| (per_second * scale).round() / scale;
        match self {
            Self::Cores if rounded(1e3) == 1.0 => "1 core".to_owned(),
            Self::Cores => format!("{} cores", rounded(1e3)),
            Self::Bytes => format!("{}/s", ByteSize(per_second.round() as u64)),
            Self::Size => ByteSize(per_second.round() as u64).to_string(),
            Self::Operations | Self::Declared => format!("{}/s", rounded(10.0)),
        }
    }

    /// An amount per second, in the shortest form that [`Rate::parse`] reads back exactly.
    pub fn format_exact(self, per_second: f64) -> String {
        let suffixes: &[&'static str] = match self {
            Self::Cores | Self::Declared => &[""],
            Self::Operations => &["/s"],
            Self::Bytes => &["GiB/s", "GB/s", "MiB/s", "MB/s", "KiB/s", "kB/s", "B/s"],
            Self::Size => &["GiB", "GB", "MiB", "MB", "KiB", "kB", "B"],
        };
        let in_unit =
            |suffix: &&'static str| (per_second / self.scale_of(suffix).unwrap_or(1.0), *suffix);
        let mut amounts = suffixes.iter().map(in_unit);
        let whole = amounts.clone().find(|(amount, _)| amount.fract() == 0.0);
        let (amount, suffix) = whole.or(amounts.next_back()).unwrap_or_default();
        format!("{amount}{suffix}")
    }

    fn scale_of(self, suffix: &str) -> Result<f64, RateError> {
        match (self, suffix.to_ascii_lowercase().as_str()) {
            (Self::Cores, "" | "core" | "cores")
            | (Self::Operations, "" | "/s" | "iops")
            | (Self::Declared, "" | "/s") => Ok(1.0),
            (Self::Bytes | Self::Declared, _) => bytes_in(suffix).ok_or(RateError::Ambiguous(self)),
            (Self::Size, lower) if lower.ends_with("/s") => Err(RateError::Malformed(self)),
            // Nobody gives memory in bits, so here a small `b` is a byte too.
            (Self::Size, lower) => {
                lower.strip_suffix('b').and_then(scale_of_prefix).ok_or(RateError::Ambiguous(self))
            }
            _ => Err(RateError::Malformed(self)),
        }
    }
}

/// Only `B` is a byte and only `bit` is a bit: a lone `b` is typed for both.
fn bytes_in(suffix: &str) -> Option<f64> {
    let unit = suffix.strip_suffix("/s").or(suffix.strip_suffix("/S"))?;
    let lower = unit.to_ascii_lowercase();
    let (prefix, bytes) = match lower.strip_suffix("bit") {
        Some(prefix) => (prefix, 0.125),
        None => (&lower[..unit.strip_suffix('B')?.len()], 1.0),
    };
    Some(bytes * scale_of_prefix(prefix)?)
}

/// Of `k`, `mi` and the like, in lower case.
fn scale_of_prefix(prefix: &str) -> Option<f64> {
    let (letter, base) = prefix.strip_suffix('i').map_or((prefix, 1e3), |letter| (letter, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == letter)?;
    Some(f64::powi(base, power as i32))
}

impl Rate {
    /// A rate in base units: cores, bytes a second or operations a second.
    pub fn new(per_second: f64, unit: Unit) -> Result<Self, RateError> {
        let possible = unit.range().contains(&per_second);
        possible.then_some(Self { per_second, unit }).ok_or(RateError::OutOfRange(unit))
    }

    /// The rate nearest to `per_second` that a limit can have.
    pub fn nearest(per_second: f64, unit: Unit) -> Self {
        Self { per_second: per_second.max(*unit.range().start()).min(*unit.range().end()), unit }
    }

    /// Reads `0.5`, `20MiB/s`, `100Mbit/s`, `500/s` or `2GiB`.
    pub fn parse(text: &str, unit: Unit) -> Result<Self, RateError> {
        let text = text.trim();
        let end = text.find(|c: char| !c.is_ascii_digit() && !"+-.,".contains(c));
        let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
        let number: f64 = number.parse().map_err(|_| RateError::Malformed(unit))?;
        if number <= 0.0 {
            return Err(RateError::OutOfRange(unit));
        }
        let rate = Self::new(number * unit.scale_of(suffix.trim_start())?, unit)?;
        Ok(match (unit, suffix.trim_start()) {
            (Unit::Declared, "/s" | "/S") => Self { unit: Unit::Operations, ..rate },
            (Unit::Declared, bytes) if !bytes.is_empty() => Self { unit: Unit::Bytes, ..rate },
            _ => rate,
        })
    }

    /// What it counts. For a daemon's point, that is what the text said, if it did.
    pub fn unit(self) -> Unit {
        self.unit
    }

    /// The rate in base units.
    pub fn per_second(self) -> f64 {
        self.per_second
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.unit.show(self.per_second))
    }
}

#[cfg(test)]
mod tests {
    use super::Unit::*;
    use super::*;

    fn parse(text: &str, unit: Unit) -> Result<f64, RateError> {
        Rate::parse(text, unit).map(Rate::per_second)
    }

    #[test]
    fn each_spelling_has_its_own_value() {
        assert_eq!(parse("20MiB/s", Bytes), Ok(20_971_520.0));
        assert_eq!(parse("20MB/s", Bytes), Ok(20_000_000.0));
        assert_eq!(parse("100Mbit/s", Bytes), Ok(12_500_000.0));
        assert_eq!(parse(" 1.5 gbit/s ", Bytes), Ok(187_500_000.0));
        assert_eq!(parse("4096B/s", Bytes), Ok(4096.0));
        assert_eq!(parse("500/s", Operations), Ok(500.0));
        assert_eq!(parse(".5", Cores), Ok(0.5));
    }

    #[test]
    fn a_size_needs_a_unit_that_says_which_thousand() {
        assert_eq!(parse("2GiB", Size), Ok(2_147_483_648.0));
        assert_eq!(parse("500 mb", Size), Ok(5e8));
        assert_eq!(parse("2G", Size), Err(RateError::Ambiguous(Size)));
        assert_eq!(parse("512", Size), Err(RateError::Ambiguous(Size)));
        assert_eq!(parse("2GiB/s", Size), Err(RateError::Malformed(Size)));
        assert_eq!(parse("4MiB", Size), Err(RateError::OutOfRange(Size)));
        assert_eq!(Size.format_exact(1536.0 * 1_048_576.0), "1536MiB");
    }

    #[test]
    fn a_unit_that_could_be_bits_or_bytes_is_not_guessed() {
        for text in ["10M", "10mbps", "10Mb/s", "10mb/s", "10000", "10MiB", "10M/s", "1é/s"] {
            assert_eq!(parse(text, Bytes), Err(RateError::Ambiguous(Bytes)), "{text}");
        }
    }

    #[test]
    fn nothing_and_nonsense_are_refused_with_the_right_spellings() {
        for text in ["0", "-1", "0.001", "99999999"] {
            assert_eq!(parse(text, Cores), Err(RateError::OutOfRange(Cores)), "{text}");
        }
        for text in ["", "NaN", "inf", "0,5", "50%", "500m", "1MB/s"] {
            assert_eq!(parse(text, Cores), Err(RateError::Malformed(Cores)), "{text}");
        }
        assert!(Rate::new(f64::NAN, Bytes).is_err());
        assert!(parse("0", Bytes).unwrap_err().to_string().contains("20MiB/s"));
    }

    #[test]
    fn what_is_shown_can_be_typed_back() {
        for (text, unit) in [("20.0 MiB/s", Bytes), ("0.25 cores", Cores), ("500/s", Operations)] {
            assert_eq!(Rate::parse(text, unit).unwrap().to_string(), text);
        }
    }
}
