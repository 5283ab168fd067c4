//! The workflow as [W3C baggage](https://www.w3.org/TR/baggage/): `tenantry.workflow=etl`.
//!
//! A batch goes by its largest contributor there, and lists them all in `tenantry.batch`.
//!
//! ```
//! use tenantry_meter::{Workflow, baggage};
//!
//! let mut headers = http::HeaderMap::new();
//! headers.insert("baggage", "region=eu".parse()?);
//! baggage::write(&Workflow::new("etl/nightly")?, &mut headers);
//! assert_eq!(headers["baggage"], "tenantry.workflow=etl/nightly,region=eu");
//! assert_eq!(baggage::read(&headers)?.name(), Some("etl/nightly"));
//! # anyhow::Ok(())
//! ```

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

use crate::{NameError, Workflow, registry};

const HEADER: HeaderName = HeaderName::from_static("baggage");
const WORKFLOW: &str = "tenantry.workflow";
const BATCH: &str = "tenantry.batch";

/// Leaves half of the 8 KiB that the standard guarantees to others. The smallest parts go first.
const MAX_BATCH_BYTES: usize = 4096;
/// A batch's parts are in millionths.
const WHOLE: f64 = 1e6;

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b':').remove(b'@');

/// Why a request's baggage names no workflow.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BaggageError {
    /// A name is not valid.
    #[error("the baggage names no workflow: {0}")]
    Name(#[from] NameError),
    /// A batch is not valid.
    #[error("write {BATCH} like etl=3|web=1, in at most {MAX_BATCH_BYTES} bytes")]
    Batch,
}

/// The workflow that `headers` name, or else this process itself. The first member counts.
pub fn read(headers: &HeaderMap) -> Result<Workflow, BaggageError> {
    let value_of = |wanted: &str| {
        let member = members(headers).find(|member| key_of(member) == wanted.as_bytes())?;
        let value = member.splitn(2, |byte| *byte == b'=').nth(1).unwrap_or_default();
        value.split(|byte| *byte == b';').next().map(<[u8]>::trim_ascii)
    };
    match (value_of(BATCH), value_of(WORKFLOW)) {
        (Some(batch), _) if batch.len() > MAX_BATCH_BYTES => Err(BaggageError::Batch),
        (Some(batch), _) => {
            let parts = batch.split(|byte| *byte == b'|').map(|part| {
                let part = decode(part);
                let (name, part) = part.rsplit_once('=').ok_or(BaggageError::Batch)?;
                let workflow = if name.is_empty() { Workflow::default() } else { named(name)? };
                Ok((workflow, part.parse().map_err(|_| BaggageError::Batch)?))
            });
            let mut parts = parts.collect::<Result<Vec<_>, BaggageError>>()?;
            // With only one to delay, it can be held back like any request of that one's.
            Ok(if parts.len() == 1 { parts.remove(0).0 } else { Workflow::batch(parts) })
        }
        (None, Some(name)) => Ok(named(&decode(name))?),
        (None, None) => Ok(Workflow::default()),
    }
}

/// A daemon whose table is full reports `other`.
fn named(name: &str) -> Result<Workflow, NameError> {
    let other = tenantry_model::Workflow::other();
    if name == other.as_str() {
        Ok(Workflow::of(registry::open(other)))
    } else {
        Workflow::new(name)
    }
}

/// Names `workflow` in `headers`, in place of any other. The other members are kept. For this
/// process itself, nothing changes.
pub fn write(workflow: &Workflow, headers: &mut HeaderMap) {
    let Some((largest, _)) = workflow.shares().next() else { return };
    let mut own = format!("{WORKFLOW}={}", utf8_percent_encode(largest, ESCAPED));
    if workflow.name().is_none() {
        own += &format!(",{BATCH}={}", parts_of(workflow));
    }
    let is_ours = |member: &[u8]| [WORKFLOW, BATCH].map(str::as_bytes).contains(&key_of(member));
    let others = members(headers).filter(|member| !is_ours(member));
    let all = [own.as_bytes()].into_iter().chain(others).collect::<Vec<_>>().join(&b',');
    headers.insert(HEADER, HeaderValue::try_from(all).expect("escaped text, and parts of headers"));
}

/// What the named parts leave has no name, and is the receiver's own work.
fn parts_of(batch: &Workflow) -> String {
    let (mut parts, mut room, mut rest) = (Vec::new(), MAX_BATCH_BYTES - "=1000000".len(), WHOLE);
    for (name, share) in batch.shares() {
        let millionths = (share * WHOLE).ceil();
        let part = format!("{}={millionths}", utf8_percent_encode(name, ESCAPED));
        let Some(left) = room.checked_sub(part.len() + 1) else { break };
        (room, rest) = (left, rest - millionths);
        parts.push(part);
    }
    parts.extend((rest > 0.0).then(|| format!("={rest}")));
    parts.join("|")
}

fn members(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(HEADER).into_iter().map(HeaderValue::as_bytes);
    let members = lines.flat_map(|line| line.split(|byte| *byte == b','));
    members.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

fn key_of(member: &[u8]) -> &[u8] {
    member.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii()
}

fn decode(text: &[u8]) -> Cow<'_, str> {
    percent_decode(text).decode_utf8_lossy()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(lines: &[&str]) -> HeaderMap {
        lines.iter().map(|line| (HEADER, line.parse().unwrap())).collect()
    }

    #[test]
    fn spaces_properties_and_several_lines_are_read_as_the_standard_says() {
        let mut all = headers(&["a=1;p=2 ,", "b = 2,\ttenantry.workflow = caf%C3%A9%2C1 ; ttl=3"]);
        assert_eq!(read(&all).unwrap().name(), Some("café,1"));
        write(&Workflow::new("x=y").unwrap(), &mut all);
        assert_eq!(all, headers(&["tenantry.workflow=x%3Dy,a=1;p=2,b = 2"]));
        assert!(read(&headers(&["a=tenantry.workflow=etl"])).unwrap().is_own());
    }

    #[test]
    fn a_batch_crosses_with_its_parts_and_a_huge_one_with_its_largest() {
        let cross = |parts: Vec<(String, u64)>| {
            let parts = parts.iter().map(|(name, part)| (Workflow::new(name).unwrap(), *part));
            let mut all = HeaderMap::new();
            write(&Workflow::batch(parts), &mut all);
            read(&all).unwrap()
        };
        let small = cross(vec![("a=1".into(), 1), ("b".into(), 3)]);
        assert_eq!(small.shares().collect::<Vec<_>>(), [("b", 0.75), ("a=1", 0.25)]);
        let huge = cross((1..=100).map(|part| (format!("{part:0>100}"), part)).collect());
        assert!(huge.shares().next().unwrap().0.ends_with("100") && huge.shares().count() < 100);
        assert!((huge.shares().next().unwrap().1 - 100.0 / 5050.0).abs() < 1e-5);
        assert_eq!(cross(vec![("alone".into(), 7)]).name(), Some("alone"));
        assert_eq!(read(&headers(&["tenantry.workflow=other"])).unwrap().name(), Some("other"));
    }

    #[test]
    fn what_names_nobody_is_refused() {
        for line in [
            "tenantry.workflow=",
            "tenantry.workflow=a%0Ab",
            "tenantry.workflow=%FF",
            "tenantry.batch=a",
            "tenantry.batch=a=-1",
        ] {
            assert!(read(&headers(&[line])).is_err(), "{line}");
        }
    }
}
