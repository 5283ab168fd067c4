//! Data to standard output, messages to standard error, and the exit code.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use tenantry_yarn::submitter::{JobFailure, print_message};

/// [`say`], with the arguments of `format!`.
macro_rules! say {
    ($($message:tt)+) => { $crate::output::say(format_args!($($message)+)) };
}

/// [`print`], likewise.
macro_rules! print_line {
    ($($data:tt)+) => { $crate::output::print(format_args!($($data)+)) };
}

/// A failure with an exit code of its own.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The request itself is wrong.
    #[error("{0}")]
    BadUsage(String),
    /// Whatever there was to say has been said.
    #[error("exit code {0}")]
    Quiet(u8),
}

pub fn fail(error: anyhow::Error) -> ExitCode {
    if let Some(Failure::Quiet(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    match error.downcast_ref() {
        // It has the lines that a task wrote.
        Some(JobFailure(message)) => print_message(&format!("error: {message}")),
        None => say!("error: {error:#}"),
    }
    ExitCode::from(if error.is::<Failure>() { 2 } else { 1 })
}

/// Writes one line of message.
pub fn say(message: impl Display) {
    writeln!(io::stderr(), "{}", printable(&message.to_string())).ok();
}

/// Writes data. A reader that has had enough is no error.
pub fn print(data: impl Display) -> anyhow::Result<()> {
    unless_closed(writeln!(io::stdout(), "{data}"))
}

pub fn unless_closed(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::Quiet(0).into()),
        written => Ok(written?),
    }
}

pub fn print_json(data: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(data)?)
}

/// Text with its control characters escaped.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// A column's heading, and whether it holds numbers.
#[derive(Clone, Copy)]
pub enum Heading {
    Text(&'static str),
    Number(&'static str),
}

pub fn table(headings: &[Heading], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(headings.iter().map(|(Heading::Text(name) | Heading::Number(name))| name));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        if let Heading::Number(_) = heading {
            column.set_cell_alignment(CellAlignment::Right);
        }
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A heading, and the cell that each row has below it.
pub type Column<T> = (Heading, fn(&T) -> String);

/// The cell of a figure that is not measured.
pub const UNKNOWN: &str = "n/a";

pub fn table_of<'a, T: 'a>(columns: &[Column<T>], rows: impl IntoIterator<Item = &'a T>) -> String {
    let headings: Vec<_> = columns.iter().map(|(heading, _)| *heading).collect();
    let cells = |row| columns.iter().map(|(_, cell)| cell(row)).collect();
    table(&headings, rows.into_iter().map(cells))
}

/// A figure, or `n/a` if it is not measured.
pub fn or_unknown<T>(figure: Option<T>, show: impl FnOnce(T) -> String) -> String {
    figure.map_or_else(|| UNKNOWN.into(), show)
}

pub fn bytes(count: u64) -> String {
    ByteSize(count).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_aligns_numbers_and_escapes_text() {
        let rows = [vec!["a\x1b[2J\n".into(), "1".into()], vec!["b".into(), "100".into()]];
        let shown = table(&[Heading::Text("NAME"), Heading::Number("N")], rows);
        assert_eq!(shown, "NAME            N\na\\u{1b}[2J\\n    1\nb             100");
    }
}
