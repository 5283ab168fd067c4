//! Metrics as Prometheus text.

use prometheus::{Gauge, Opts, Registry, TextEncoder};

/// A page of gauges, each a name after `tenantry_`, a meaning and a value, and all with these labels.
pub fn gauges<'a>(
    labels: &[(&str, &str)],
    metrics: impl IntoIterator<Item = (impl AsRef<str>, &'a str, u64)>,
) -> prometheus::Result<String> {
    let registry = Registry::new();
    for (name, help, value) in metrics {
        let options = Opts::new(name.as_ref(), help).namespace("tenantry");
        let label =
            |options: Opts, (name, value): &(&str, &str)| options.const_label(*name, *value);
        let gauge = Gauge::with_opts(labels.iter().fold(options, label))?;
        gauge.set(value as f64);
        registry.register(Box::new(gauge))?;
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
