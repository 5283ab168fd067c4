//! A streaming command: its words, and what its environment tells it.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use tenantry_yarn::store::Url;

use super::{class, environment};
use crate::protocol::Kind;
use crate::task::Context;

/// Linux takes no longer variable.
const MAX_VARIABLE_BYTES: usize = 128_000;

/// The program and its arguments, or none for Hadoop's classes that pass everything on.
pub fn parse(text: &str) -> Result<Option<Vec<String>>> {
    if text.starts_with("org.apache.hadoop.") || text == "aggregate" {
        ensure!(
            class(text).starts_with("Identity"),
            "{text} is a Java class, which is not supported; give a command"
        );
        return Ok(None);
    }
    let words = split(text)?;
    ensure!(!words.is_empty(), "a command is empty");
    Ok(Some(words))
}

/// Spaces divide words, except within quotes. There is no shell, and so no escape.
fn split(text: &str) -> Result<Vec<String>> {
    let (mut words, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let (word, after) = match first {
            '\'' | '"' => rest[1..]
                .split_once(first)
                .with_context(|| format!("a quote is not closed in: {text}"))?,
            _ => rest.split_at(rest.find([' ', '\'', '"']).unwrap_or(rest.len())),
        };
        words.push(word.to_owned());
        rest = after.trim_start();
    }
    Ok(words)
}

/// A program that came with the job goes before one of the same name on the `PATH`.
pub fn prepare(words: &[String], context: &Context) -> Command {
    let is_shipped = !words[0].contains('/') && Path::new(&words[0]).is_file();
    let mut command =
        Command::new(if is_shipped { format!("./{}", words[0]) } else { words[0].clone() });
    let own = task_settings(context);
    let own = own.iter().map(|(name, value)| (*name, value.as_str()));
    for (name, value) in context.description.settings.iter().chain(own) {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if value.len() < MAX_VARIABLE_BYTES && std::env::var_os(&name).is_none() {
            command.env(name, value);
        }
    }
    command.envs(environment::of(&context.description.settings, context.assignment.attempt.kind));
    command.args(&words[1..]);
    command
}

/// What the command puts there joins the job's output, if this attempt is the one that succeeds.
pub fn output_directory(context: &Context) -> Url {
    context.description.side_files().join(&context.assignment.attempt.to_string())
}

/// The settings that Hadoop adds for each task.
fn task_settings(context: &Context) -> Vec<(&'static str, String)> {
    let Context { assignment, description, env, .. } = context;
    let (attempt, id) = (assignment.attempt, env.application);
    let task =
        format!("{}_{}_{:06}", id.with_prefix("task"), &attempt.kind.name()[..1], attempt.task);
    let own_id = format!("{}_{attempt}", id.with_prefix("attempt"));
    let mut task_settings = vec![
        ("mapred.job.id", id.job()),
        ("mapred.task.id", own_id.clone()),
        ("mapreduce.job.id", id.job()),
        ("mapreduce.job.maps", assignment.maps.to_string()),
        ("mapreduce.job.user.name", env.user.clone()),
        ("mapreduce.output.fileoutputformat.outputdir", description.output.to_string()),
        ("mapreduce.task.attempt.id", own_id),
        ("mapreduce.task.id", task),
        ("mapreduce.task.ismap", (attempt.kind == Kind::Map).to_string()),
        ("mapreduce.task.output.dir", output_directory(context).to_string()),
        ("mapred.work.output.dir", output_directory(context).to_string()),
        ("mapreduce.task.partition", attempt.task.to_string()),
        ("mapred.task.partition", attempt.task.to_string()),
    ];
    if let Some(split) = &assignment.split {
        let file = split.file.clone().unwrap_or_default();
        task_settings.extend([
            ("map.input.file", file.clone()),
            ("mapreduce.map.input.file", file),
            ("mapreduce.map.input.start", split.offset.to_string()),
            ("mapreduce.map.input.length", split.length.to_string()),
        ]);
    }
    task_settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_keep_spaces_and_each_other() {
        let words = split(r#" sh  -c 'echo "a  b" \n' "it's" '' "#).unwrap();
        assert_eq!(words, ["sh", "-c", r#"echo "a  b" \n"#, "it's", ""]);
        assert!(split("sh -c 'a").is_err());
    }
}
