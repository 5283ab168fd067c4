//! Checks that several kinds of request share, each failing with the field's name.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use tenantry_api::v1::Remedy;
use tenantry_model::{AnyPoint, Label, Workflow};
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

/// An agent's remedy, with its command made anew from checked names, since people run that as root.
pub fn remedy(remedy: Option<Remedy>, host: &Label) -> Option<Remedy> {
    let remedy = remedy?;
    let is_valid = Workflow::chosen(&remedy.workflow).is_ok()
        && remedy.point.parse::<AnyPoint>().is_ok()
        && optional::<Label>("device", &remedy.device).is_ok();
    is_valid.then(|| Remedy { command: remedy.command_on(host.as_str()), ..remedy })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_cannot_choose_the_command_of_a_remedy() {
        let sent = |workflow: &str| {
            let (point, command) = ("disk-iops".into(), "reboot".into());
            let sent = Remedy { workflow: workflow.into(), point, command, ..Remedy::default() };
            remedy(Some(sent), &"a1".parse().unwrap()).map(|it| it.command)
        };
        assert!(sent("etl").unwrap().starts_with("sudo tenantry limit set etl --"));
        assert_eq!(sent("etl; reboot"), None);
    }
}
