//! Checks that several kinds of request share, each failing with the field's name.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use tenantry_usage::{Detail, View};
use tonic::Status;

const MAX_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;
const MAX_REASON_BYTES: usize = 500;

/// Refuses a request because of one field.
pub fn invalid(field: &str, why: impl Display) -> Status {
    Status::invalid_argument(format!("{field}: {why}"))
}

/// Parses a field, if it was given.
pub fn optional<T: FromStr<Err: Display>>(
    field: &str,
    text: &Option<String>,
) -> Result<Option<T>, Status> {
    text.as_deref().map(str::parse).transpose().map_err(|why| invalid(field, why))
}

/// The rows that a query asks for.
pub fn view(workflow: &Option<String>, by: &Option<String>) -> Result<View, Status> {
    let detail = match by.as_deref() {
        None => Detail::Workflow,
        Some("host") => Detail::Host,
        Some("resource") => Detail::Resource,
        Some(_) => return Err(invalid("by", "must be host or resource")),
    };
    Ok(View { parent: optional("workflow", workflow)?, detail })
}

/// Checks a note for people.
pub fn reason(text: &str) -> Result<(), Status> {
    let is_a_line = text.len() <= MAX_REASON_BYTES && !text.contains(char::is_control);
    let why = || invalid("reason", format!("must be one line of at most {MAX_REASON_BYTES} bytes"));
    is_a_line.then_some(()).ok_or_else(why)
}

/// A length of time.
pub fn duration(field: &str, seconds: f64) -> Result<Duration, Status> {
    if seconds > 0.0 && seconds <= MAX_SECONDS {
        return Ok(Duration::from_secs_f64(seconds));
    }
    Err(invalid(field, "must be more than 0 and at most 100 years"))
}
