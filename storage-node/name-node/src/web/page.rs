//! The status page. It has no script, and loads nothing.

use bytesize::ByteSize;
use html_escape::encode_text;
use tenantry_hdfs::wire::Node;

use super::metrics::metrics;
use crate::namesystem::Overview;

const STYLE: &str = ":root{color-scheme:light dark}body{font:16px system-ui;margin:2em}\
    table{border-collapse:collapse;margin:1em 0}td,th{padding:.3em 2em .3em 0;text-align:left}\
    tr{border-bottom:1px solid #8884}";

pub fn render(overview: &Overview, nodes: &[(Node, bool)]) -> String {
    let metric = |(name, meaning, value): (&str, &str, u64)| {
        let value = match name {
            "safe_mode" => if overview.is_in_safe_mode { "yes" } else { "no" }.into(),
            _ if name.ends_with("_bytes") => ByteSize(value).to_string(),
            _ => value.to_string(),
        };
        row("td", [meaning, &value])
    };
    let node = |(node, is_alive): &(Node, bool)| {
        let [used, available] = [node.used(), node.available()].map(|it| ByteSize(it).to_string());
        row("td", [&node.address.name(), node.rack(), node.state(*is_alive), &used, &available])
    };
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta http-equiv=refresh content=5>\
         <title>Tenantry store</title><style>{STYLE}</style><h1>Store {}</h1><table>{}</table>\
         <h2>Data nodes</h2><table>{}{}</table><a href=metrics>Metrics</a></html>",
        encode_text(&overview.cluster),
        metrics(overview).map(metric).concat(),
        row("th", ["Address", "Rack", "State", "Used", "Available"]),
        nodes.iter().map(node).collect::<String>(),
    )
}

fn row<const N: usize>(tag: &str, cells: [&str; N]) -> String {
    format!(
        "<tr>{}</tr>",
        cells.map(|cell| format!("<{tag}>{}</{tag}>", encode_text(cell))).concat()
    )
}
