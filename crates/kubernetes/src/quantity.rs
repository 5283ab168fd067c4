//! Rates and sizes, as Kubernetes quantities or in Tenantry's own units.

use tenantry_model::{Point, Rate, RateError, Resource};

const SUFFIXES: [(&str, f64); 16] = [
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("Ei", (1u64 << 60) as f64),
    ("", 1.0),
];

/// Reads `500m`, `20Mi` or `1e3` as an amount in the point's base unit, or else reads a rate.
pub fn parse(text: &str, point: Point) -> Result<Rate, RateError> {
    let text = text.trim();
    let in_unit = |&(suffix, scale): &(&'static str, f64)| {
        let number: f64 = text.strip_suffix(suffix)?.parse().ok()?;
        // A division is exact where 0.001 is not.
        let amount = if scale < 1.0 { number / scale.recip().round() } else { number * scale };
        Some((amount, suffix))
    };
    match SUFFIXES.iter().find_map(in_unit) {
        // `10M` is bits a second in Kubernetes' own bandwidth annotations, and bytes elsewhere.
        Some((_, suffix)) if point.resource() == Resource::Network && !suffix.ends_with('i') => {
            Err(RateError::Ambiguous(point.unit()))
        }
        Some((amount, _)) => Rate::new(amount, point.unit()),
        None => Rate::parse(text, point.unit()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_and_rates_come_to_base_units() {
        for (text, point, amount) in [
            ("500m", Point::Cpu, 0.5),
            ("350m", Point::Cpu, 0.35),
            (" 1.5\n", Point::Cpu, 1.5),
            ("2 cores", Point::Cpu, 2.0),
            ("20Mi", Point::DiskRead, 20_971_520.0),
            ("20M", Point::DiskWrite, 2e7),
            ("20MB/s", Point::DiskWrite, 2e7),
            ("1k", Point::DiskIops, 1000.0),
            ("500/s", Point::DiskIops, 500.0),
            ("1Mi", Point::NetIn, 1_048_576.0),
            ("100Mbit/s", Point::NetOut, 12.5e6),
            ("0.5Gi", Point::Memory, 536_870_912.0),
            ("129e6", Point::Memory, 129e6),
            ("2GiB", Point::Memory, 2_147_483_648.0),
        ] {
            assert_eq!(parse(text, point).map(Rate::per_second), Ok(amount), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_impossible_is_refused() {
        for text in ["10M", "1000000"] {
            assert!(matches!(parse(text, Point::NetOut), Err(RateError::Ambiguous(_))), "{text}");
        }
        for text in ["", "m", "0", "-1", "5m", "500M", "nan", "inf", "1,5", "half"] {
            assert!(parse(text, Point::Cpu).is_err(), "{text}");
        }
        assert!(parse("512m", Point::Memory).is_err());
    }
}
