//! Commands that a user can paste into a shell, whatever the names in them.

/// A `tenantry` command about one workflow, for a shell.
pub fn shell_command(subcommand: &str, workflow: &str, flags: &str) -> String {
    match workflow.starts_with('-') {
        true => format!("tenantry {subcommand} {flags} -- {}", shell_word(workflow)),
        false => format!("tenantry {subcommand} {} {flags}", shell_word(workflow)),
    }
}

/// A flag and its value, for a shell.
pub fn shell_flag(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!("--{name}{separator}{}", shell_word(value))
}

/// `text`, quoted if a shell would act on any of it.
fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:@+=,%".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
