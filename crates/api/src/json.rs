//! Where JSON may say more than protobuf can.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use tenantry_model::{AnyPoint, Rate};

#[derive(Deserialize)]
#[serde(untagged, expecting = "a rate is a number in base units, or text such as \"20MiB/s\"")]
enum Written {
    Number(f64),
    Text(String),
}

/// Rates by point, each a number or text with a unit.
pub(crate) fn rates<'de, D: Deserializer<'de>>(json: D) -> Result<BTreeMap<String, f64>, D::Error> {
    let resolve = |(name, rate): (String, Written)| match rate {
        Written::Number(number) => Ok((name, number)),
        Written::Text(text) => {
            let point: AnyPoint = name.parse().map_err(D::Error::custom)?;
            let rate = Rate::parse(&text, point.unit())
                .map_err(|error| D::Error::custom(format!("{point}: {error}")))?;
            Ok((name, rate.per_second()))
        }
    };
    BTreeMap::deserialize(json)?.into_iter().map(resolve).collect()
}

#[cfg(test)]
mod tests {
    use crate::v1::SetLimitsRequest;

    fn parse(json: &str) -> Result<SetLimitsRequest, String> {
        serde_json::from_str(json).map_err(|error| error.to_string())
    }

    #[test]
    fn a_rate_is_a_number_or_text_with_a_unit() {
        let request = parse(r#"{"rates": {"cpu": 0.5, "net-out": "8Mbit/s"}}"#).unwrap();
        assert_eq!(request.rates, [("cpu".into(), 0.5), ("net-out".into(), 1e6)].into());
        assert!(parse(r#"{"rates": {"net-out": "8M"}}"#).unwrap_err().contains("ambiguous"));
    }

    #[test]
    fn a_misspelt_field_is_not_ignored() {
        assert!(parse(r#"{"dryrun": true}"#).unwrap_err().contains("dry_run"));
    }
}
