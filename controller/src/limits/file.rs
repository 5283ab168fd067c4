//! The limits file, which `tenantry limit apply` reads and `limit list --format toml` writes.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use tenantry_api::v1::LimitRow;
use tenantry_model::{AnyPoint, Label, Limit, Rate, Scope, Source, Unit, Workflow};
use tenantry_service::config;
use toml::{Spanned, Value};

use crate::validate;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    limit: Vec<Spanned<BTreeMap<Spanned<String>, Value>>>,
}

/// What one `[[limit]]` says.
#[derive(Default)]
struct Entry {
    /// The workflow to limit, with its children. [required]
    workflow: Option<Workflow>,
    /// Limit only this `host`, and for disk rates only this `device` of it. [default: the whole cluster]
    host: Option<Label>,
    device: Option<Label>,
    /// A UTC time, such as `"2027-01-31T18:00:00Z"`, after which the entry is ignored.
    expires: Option<SystemTime>,
    /// A note for `limit list` and the audit trail: one line of up to 500 bytes.
    reason: Option<String>,
    /// Any other key is a control point with its rate, such as `cpu = 2`. One or more. [required]
    rates: Vec<(AnyPoint, Rate, usize)>, // each with its offset in the text
}

/// Reads a limits file. The limits have no IDs yet. An error begins with the line.
pub fn parse_limits(text: &str) -> anyhow::Result<Vec<Limit>> {
    let at_line =
        |offset, why: anyhow::Error| anyhow!("line {}: {why:#}", config::line_at(text, offset));
    let (mut limits, mut offsets) = (Vec::new(), BTreeMap::new());
    for table in config::parse::<File>(text)?.limit {
        let (start, mut entry) = (table.span().start, Entry::default());
        for (key, value) in table.get_ref() {
            let (name, offset) = (key.get_ref().trim().to_lowercase(), key.span().start);
            entry.set(&name, value, offset).context(name).map_err(|why| at_line(offset, why))?;
        }
        for (limit, offset) in entry.limits().map_err(|why| at_line(start, why))? {
            if let Some(first) = offsets.insert(limit.key(), offset) {
                let Limit { workflow, point, scope, .. } = limit;
                let first = config::line_at(text, first);
                let why =
                    anyhow!("line {first} has a {point} limit for {workflow} ({scope}) already");
                return Err(at_line(offset, why));
            }
            limits.push(limit);
        }
    }
    Ok(limits)
}

impl Entry {
    fn set(&mut self, key: &str, value: &Value, offset: usize) -> anyhow::Result<()> {
        let text = || value.as_str().map(str::trim).context("write it in quotes");
        match (key, value) {
            ("workflow", _) => self.workflow = Some(Workflow::chosen(text()?)?),
            ("host", _) => self.host = Some(text()?.parse()?),
            ("device", _) => self.device = Some(text()?.parse()?),
            ("expires", Value::Datetime(time)) => self.expires = Some(time_of(&time.to_string())?),
            ("expires", _) => self.expires = Some(time_of(text()?)?),
            ("reason", _) => {
                let reason = value.as_str().context("write it in quotes")?;
                validate::reason(reason)
                    .map_err(|_| anyhow!("write one line, of 500 bytes at most"))?;
                self.reason = Some(reason.into());
            }
            // Without quotes, TOML takes a daemon's point for a table.
            (_, Value::Table(inner)) if !inner.is_empty() => {
                for (rest, value) in inner {
                    self.set(&format!("{key}.{rest}"), value, offset)?;
                }
            }
            _ => {
                let keys = "the other keys are workflow, host, device, expires and reason";
                let point = AnyPoint::for_operator(key).map_err(|why| anyhow!("{why}; {keys}"))?;
                let typed = value.as_str().map_or_else(|| value.to_string(), Into::into);
                self.rates.push((point.clone(), Rate::parse(&typed, point.unit())?, offset));
            }
        }
        Ok(())
    }

    fn limits(self) -> anyhow::Result<Vec<(Limit, usize)>> {
        let workflow = self.workflow.context("this limit names no workflow")?;
        ensure!(!self.rates.is_empty(), "this limit has no rate, such as cpu = 0.5");
        ensure!(
            self.device.is_none() || self.rates.iter().any(|(point, ..)| point.is_disk()),
            "a device narrows only disk limits, and this has none"
        );
        let limit = |(point, rate, offset): (AnyPoint, Rate, usize)| {
            let device = self.device.clone().filter(|_| point.is_disk());
            ensure!(self.host.is_some() || device.is_none(), "say which host the device is on");
            let rate = Rate::new(rate.per_second(), point.unit())?;
            let limit =
                Limit::new(workflow.clone(), point, Scope::new(self.host.clone(), device), rate);
            Ok((Limit { expires: self.expires, reason: self.reason.clone(), ..limit }, offset))
        };
        self.rates.into_iter().map(limit).collect()
    }
}

fn time_of(text: &str) -> anyhow::Result<SystemTime> {
    let time = humantime::parse_rfc3339(&text.to_uppercase().replace(' ', "T"));
    time.ok().context("write a time in UTC, such as \"2027-01-31T18:00:00Z\"")
}

/// A limits file with the operator's limits among `rows`. Applying it changes nothing.
pub fn write_limits(rows: &[LimitRow]) -> String {
    let mut entries: BTreeMap<String, String> = BTreeMap::new();
    for row in rows.iter().filter(|row| row.source == Source::Operator.name()) {
        let (host, device) = match row.scope.split_once(':') {
            Some(("device", path)) => path.split_once('/').unzip(),
            other => (other.map(|(_, host)| host), None),
        };
        let texts = [
            ("workflow", Some(row.workflow.as_str())),
            ("host", host),
            ("device", device),
            ("expires", row.expires.as_deref()),
            ("reason", row.reason.as_deref()),
        ];
        let line =
            |(key, text): (&str, Option<&str>)| Some(format!("{key} = {}\n", Value::from(text?)));
        let rate = match Unit::named(row.unit.as_deref()) {
            Unit::Cores => row.rate.to_string(),
            unit => Value::from(unit.format_exact(row.rate)).to_string(),
        };
        let point = &row.point;
        let key =
            if point.contains('.') { Value::from(&**point).to_string() } else { point.clone() };
        *entries.entry(texts.into_iter().filter_map(line).collect()).or_default() +=
            &format!("{key} = {rate}\n");
    }
    let tables = entries.iter().map(|(head, rates)| format!("[[limit]]\n{head}{rates}"));
    tables.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Fleet;

    const FILE: &str = r#"[[limit]]
workflow = "etl"
cpu = 0.5
net-out = "12500kB/s"
"store.rpc" = "500"

[[limit]]
workflow = "k8s:shop/cart"
host = "a1"
device = "sda"
expires = "2027-01-31T18:00:00Z"
reason = 'the "month" end'
disk-iops = "50/s"
disk-write = "20MiB/s"
"#;

    #[test]
    fn what_is_listed_reads_back_the_same() {
        let mut limits = parse_limits(FILE).unwrap();
        limits.sort_by_key(|limit| limit.point.to_string());
        let rows: Vec<_> = limits.iter().map(|one| Fleet::default().describe(one)).collect();
        assert_eq!(write_limits(&rows), FILE);
    }

    #[test]
    fn letter_case_and_usual_spellings_do_not_matter() {
        let typed = FILE
            .replace("cpu = 0.5", "CPU = '0.5 cores'")
            .replace("12500kB/s", "100 Mbit/s")
            .replace(r#""store.rpc" = "500""#, "store.rpc = '500/s'")
            .replace(r#""2027-01-31T18:00:00Z""#, "2027-01-31 18:00:00Z")
            .replace('\n', "\r\n\r\n");
        let [typed, clean] = [&typed, FILE].map(|text| {
            let mut limits = parse_limits(text).unwrap();
            limits.sort_by_key(Limit::key);
            limits
        });
        assert_eq!(typed, clean);
    }

    #[test]
    fn a_mistake_names_its_line() {
        for (right, wrong, expected) in [
            ("12500kB/s", "10M", "line 4: net-out: the unit is ambiguous"),
            ("cpu =", "cpus =", "line 3: cpus: there is no point"),
            ("cpu = 0.5", "cpu = true", "line 3: cpu: that is not a rate"),
            ("cpu = 0.5", "cpu = 0.5\nCpu = 1", "already"),
            ("workflow = \"etl\"", "", "line 1: this limit names no workflow"),
            ("host = \"a1\"", "", "line 7: say which host"),
            ("18:00:00Z", "18:00", "line 11: expires: write a time in UTC"),
            ("[[limit]]", "[[limits]]", "line 1: unknown field"),
        ] {
            let error = parse_limits(&FILE.replacen(right, wrong, 1)).unwrap_err().to_string();
            assert!(error.contains(expected), "{wrong}: {error}");
        }
    }
}
