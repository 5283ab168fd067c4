//! The values of flags that several commands share.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;
use tenantry_model::{Rate, RateError, Unit};

const HOW_TO_WRITE_A_PERIOD: &str = "write a length of time, such as 30s, 5m or 2h";

pub fn rate(unit: Unit) -> impl Fn(&str) -> Result<Rate, RateError> + Clone {
    move |text| Rate::parse(text, unit)
}

/// A length of time, which may be none.
pub fn delay(text: &str) -> anyhow::Result<Duration> {
    // To the library it is a month, and whoever types `2H` for hours means minutes by it.
    let mut units = text.split(|c: char| !c.is_alphabetic());
    ensure!(
        !units.any(|unit| unit == "M"),
        "M is ambiguous; write m for minutes, or months in full"
    );
    humantime::parse_duration(&text.trim().to_lowercase()).ok().context(HOW_TO_WRITE_A_PERIOD)
}

pub fn period(text: &str) -> anyhow::Result<Duration> {
    Some(delay(text)?).filter(|period| !period.is_zero()).context(HOW_TO_WRITE_A_PERIOD)
}

pub fn dead_after(text: &str) -> anyhow::Result<Duration> {
    let time = period(text)?;
    ensure!(time >= Duration::from_secs(3), "nodes report once a second, so allow 3s at least");
    Ok(time)
}

pub fn host(text: &str) -> anyhow::Result<String> {
    let is_name =
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    ensure!(
        is_name || text.parse::<std::net::IpAddr>().is_ok(),
        "write a host's name or address, with no port"
    );
    Ok(text.into())
}

pub fn size(text: &str) -> anyhow::Result<u64> {
    // To Hadoop `128m` is a power of two, and to the library one of ten.
    let is_plain = text.ends_with(|last: char| last.is_ascii_digit() || last == 'B' || last == 'b');
    let size = text.parse::<ByteSize>().ok().filter(|_| is_plain);
    Ok(size.context("write a size, such as 256MiB or 10GB")?.as_u64())
}

/// How finely to break usage down.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum By {
    Host,
    Resource,
}
