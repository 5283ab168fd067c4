//! The `fs` commands that list, make, move and delete names.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::ensure;
use clap::Args;
use serde_json::json;
use tenantry_hdfs::calls;
use tenantry_hdfs::wire::file_status::Kind;
use tenantry_hdfs::wire::{FileStatus, OnPath};

use super::{Entry, IfVanished, Session, join, make_directory};
use crate::output::Heading::{Number, Text};
use crate::output::{self, Column, bytes};

#[derive(Args)]
pub struct Ls {
    #[arg(default_value = "/")]
    paths: Vec<String>,
    /// List subdirectories recursively
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Ls {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let mut entries = Vec::new();
        for typed in &self.paths {
            let path = session.resolve(typed)?;
            if self.recursive {
                session.descend(&path, false, IfVanished::Skip, |_, entry| {
                    entries.push(entry);
                    Ok(())
                })?;
            } else {
                entries.extend(session.list(&path, false)?);
            }
        }
        if self.json {
            return output::print_json(
                &json!({"entries": entries.iter().map(as_json).collect::<Vec<_>>()}),
            );
        }
        let columns: &[Column<Entry>] = &[
            (Text("MODE"), |entry| mode_letters(&entry.status)),
            (Number("REPLICAS"), |entry| if_file(entry, entry.status.replication().to_string())),
            (Text("OWNER"), |entry| entry.status.owner.clone()),
            (Text("GROUP"), |entry| entry.status.group.clone()),
            (Number("SIZE"), |entry| if_file(entry, bytes(entry.status.length))),
            (Text("MODIFIED"), |entry| modified(&entry.status)),
            (Text("PATH"), |entry| entry.path.clone()),
        ];
        output::print(output::table_of(columns, &entries))
    }
}

pub fn modified(status: &FileStatus) -> String {
    // The formatter knows no year past 9999.
    let millis = status.modified.min(253_402_300_799_000);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}

fn as_json(entry: &Entry) -> serde_json::Value {
    let (status, is_file) = (&entry.status, !entry.is_directory());
    json!({
        "path": entry.path,
        "type": if is_file { "file" } else { "directory" },
        "length_bytes": status.length,
        "replication": status.replication.filter(|_| is_file),
        "block_size_bytes": status.block_size.filter(|_| is_file),
        "mode": format!("{:o}", status.permission.mode),
        "has_acl": status.has_acl(),
        "owner": status.owner,
        "group": status.group,
        "modified": modified(status),
    })
}

/// As `ls -l` shows it.
pub fn mode_letters(status: &FileStatus) -> String {
    let bits = status.permission.mode;
    let letters =
        "rwxrwxrwx".char_indices().map(|(at, letter)| match (bits & (0o400 >> at) != 0, at) {
            (true, 8) if bits & 0o1000 != 0 => 't',
            (false, 8) if bits & 0o1000 != 0 => 'T',
            (true, _) => letter,
            (false, _) => '-',
        });
    let kind = if status.kind() == Kind::Directory { 'd' } else { '-' };
    [kind].into_iter().chain(letters).chain(status.has_acl().then_some('+')).collect()
}

fn if_file(entry: &Entry, figure: String) -> String {
    if entry.is_directory() { "-".into() } else { figure }
}

#[derive(Args)]
pub struct Du {
    #[arg(default_value = "/")]
    paths: Vec<String>,
    /// Show only the paths themselves, and not each entry in them
    #[arg(short, long)]
    summary: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Du {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let mut summaries = Vec::new();
        for typed in &self.paths {
            let top = session.entry(typed)?;
            let given = top.path.clone();
            let entries = if self.summary { vec![top] } else { session.list(&given, false)? };
            for Entry { path, .. } in entries {
                let request = OnPath { path: path.clone() };
                let figures = match session.name_node.call(calls::CONTENT_SUMMARY, request) {
                    // It has vanished since it was listed.
                    Err(why) if why.kind == tenantry_hdfs::Kind::NotFound && path != given => {
                        continue;
                    }
                    summary => summary?.counts,
                };
                let quotas =
                    [figures.name_quota, figures.space_quota].map(|it| u64::try_from(it).ok());
                summaries.push((path, figures, quotas));
            }
        }
        if self.json {
            let rows = summaries.iter().map(|(path, figures, [names, space])| {
                json!({
                    "path": path, "length_bytes": figures.length, "space_bytes": figures.space,
                    "files": figures.files, "directories": figures.directories,
                    "name_quota": names, "space_quota_bytes": space,
                })
            });
            return output::print_json(&json!({"entries": rows.collect::<Vec<_>>()}));
        }
        let rows = summaries.into_iter().map(|(path, figures, [names, space])| {
            let of = |used: String, quota: Option<String>| {
                quota.map_or(used.clone(), |it| format!("{used} of {it}"))
            };
            let names = of(
                (figures.files + figures.directories).to_string(),
                names.map(|it| it.to_string()),
            );
            vec![bytes(figures.length), of(bytes(figures.space), space.map(bytes)), names, path]
        });
        output::print(output::table(
            &[Number("SIZE"), Number("WITH REPLICAS"), Number("NAMES"), Text("PATH")],
            rows,
        ))
    }
}

#[derive(Args)]
pub struct Mkdir {
    #[arg(required = true)]
    paths: Vec<String>,
    /// Create parent directories too; no error if a directory exists
    #[arg(short, long)]
    parents: bool,
}

impl Mkdir {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        for typed in &self.paths {
            let path = session.resolve(typed)?;
            ensure!(
                self.parents || session.name_node.status(&path)?.is_none(),
                "{path} already exists"
            );
            make_directory(&mut session.name_node, &path, self.parents)?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Mv {
    #[arg(required = true)]
    sources: Vec<String>,
    /// A new name, or a directory that exists
    destination: String,
}

impl Mv {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let destination = session.resolve(&self.destination)?;
        let is_into = session.is_into(&self.destination, self.sources.len())?;
        for typed in &self.sources {
            let source = session.entry(typed)?;
            let to = if is_into { join(&destination, source.name()) } else { destination.clone() };
            session.name_node.rename(source.path, to, false)?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Rm {
    #[arg(required = true)]
    paths: Vec<String>,
    /// Delete directories and their contents
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Ignore paths that do not exist
    #[arg(short, long)]
    force: bool,
}

impl Rm {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        for typed in &self.paths {
            let path = session.resolve(typed)?;
            ensure!(path != "/", "the root cannot be deleted");
            ensure!(
                self.recursive || !session.is_directory(&path)?,
                "{path} is a directory; add -r"
            );
            let existed = session.name_node.delete(&path, self.recursive)?;
            ensure!(existed || self.force, "{path} does not exist");
        }
        Ok(())
    }
}
