//! The `fs` commands for modes, owners, replication, ACLs and extended attributes.

use anyhow::{Context, ensure};
use clap::{ArgGroup, Args};
use serde_json::json;
use tenantry_hdfs::calls;
use tenantry_hdfs::wire::acl_entry::{Class, Scope};
use tenantry_hdfs::wire::{
    AclEntry, ChangeAcl, ChangeXattr, GetXattrs, OnPath, Permission, SetOwner, SetPermission,
    SetReplication, Xattr, XattrFlag,
};

use super::{Entry, IfVanished, Session};
use crate::output::{self, printable};

/// The paths that a command changes.
#[derive(Args)]
struct Targets {
    #[arg(required = true)]
    paths: Vec<String>,
    /// Apply the change recursively
    #[arg(short = 'R', long)]
    recursive: bool,
}

impl Targets {
    fn change(
        &self,
        session: &mut Session,
        change: impl Fn(&mut Session, Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        for typed in &self.paths {
            let top = session.entry(typed)?;
            if self.recursive && top.is_directory() {
                session.descend(&top.path, false, IfVanished::Skip, &change)?;
            }
            change(session, top)?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Chmod {
    /// In octal, such as 750 or 1777
    #[arg(value_parser = mode)]
    mode: u32,
    #[command(flatten)]
    targets: Targets,
}

fn mode(text: &str) -> anyhow::Result<u32> {
    u32::from_str_radix(text, 8)
        .ok()
        .filter(|mode| *mode <= 0o1777)
        .context("write it in octal, such as 750")
}

impl Chmod {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        self.targets.change(session, |session, Entry { path, .. }| {
            let request = SetPermission { path, permission: Permission { mode: self.mode } };
            Ok(session.name_node.call(calls::SET_PERMISSION, request).map(drop)?)
        })
    }
}

#[derive(Args)]
pub struct Chown {
    /// OWNER, OWNER:GROUP or :GROUP
    owner: String,
    #[command(flatten)]
    targets: Targets,
}

impl Chown {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let names = self.owner.split_once(':').unwrap_or((&self.owner, ""));
        let [owner, group] =
            <[&str; 2]>::from(names).map(|name| (!name.is_empty()).then(|| name.to_owned()));
        ensure!(owner.is_some() || group.is_some(), "name an owner, a group or both");
        self.targets.change(session, |session, Entry { path, .. }| {
            let request = SetOwner { path, owner: owner.clone(), group: group.clone() };
            Ok(session.name_node.call(calls::SET_OWNER, request).map(drop)?)
        })
    }
}

#[derive(Args)]
pub struct Setrep {
    /// The number of replicas
    #[arg(value_parser = clap::value_parser!(u32).range(1..=512))]
    replication: u32,
    #[command(flatten)]
    targets: Targets,
}

impl Setrep {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        self.targets.change(session, |session, entry| {
            ensure!(
                self.targets.recursive || !entry.is_directory(),
                "{} is a directory; add -R",
                entry.path
            );
            let request = SetReplication { path: entry.path, replication: self.replication };
            Ok(session.name_node.call(calls::SET_REPLICATION, request).map(drop)?)
        })
    }
}

#[derive(Args)]
pub struct Getfacl {
    #[arg(required = true)]
    paths: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Getfacl {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for typed in &self.paths {
            let path = session.resolve(typed)?;
            let acl = session.name_node.call(calls::ACL, OnPath { path: path.clone() })?.values;
            let entries = with_mode(acl.entries, acl.permission.unwrap_or_default().mode);
            if self.json {
                let entries: Vec<_> = entries.iter().map(AclEntry::to_string).collect();
                rows.push(
                    json!({"path": path, "owner": acl.owner, "group": acl.group, "acl": entries}),
                );
                continue;
            }
            let head = [("file", path), ("owner", acl.owner), ("group", acl.group)];
            let head = head.map(|(what, name)| format!("# {what}: {name}"));
            let lines =
                head.into_iter().chain(entries.iter().map(|entry| describe(entry, &entries)));
            output::print(String::from_iter(lines.map(|line| format!("{}\n", printable(&line)))))?;
        }
        if self.json { output::print_json(&json!({"entries": rows})) } else { Ok(()) }
    }
}

/// Adds the three entries that are in the mode, and sorts them all.
fn with_mode(mut entries: Vec<AclEntry>, mode: u32) -> Vec<AclEntry> {
    let has_mask = entries.iter().any(|entry| entry.scope() == Scope::Access);
    let middle = if has_mask { Class::Mask } else { Class::Group };
    entries.extend([(Class::User, 6), (middle, 3), (Class::Other, 0)].map(|(class, shift)| {
        AclEntry { class: class.into(), access: mode >> shift & 7, ..AclEntry::default() }
    }));
    entries.sort_by_key(|entry| (entry.scope, entry.class, entry.name.clone()));
    entries
}

/// With what is left of it, if the mask takes something away.
fn describe(entry: &AclEntry, all: &[AclEntry]) -> String {
    let is_masked = entry.class() == Class::Group || entry.name.is_some();
    let mask =
        all.iter().find(|it| is_masked && (it.scope, it.class()) == (entry.scope, Class::Mask));
    match mask.map(|mask| mask.access & entry.access).filter(|left| *left != entry.access) {
        Some(left) => format!("{entry}  #effective:{}", AclEntry::letters(left)),
        None => entry.to_string(),
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true)))]
pub struct Setfacl {
    /// Add or change entries, such as user:ann:rw-,default:group:ops:r-x
    #[arg(short, long, group = "change", value_name = "ACL", value_parser = |text: &str| AclEntry::parse_list(text, true))]
    modify: Option<Entries>,
    /// Remove entries, such as user:ann
    #[arg(short = 'x', long, group = "change", value_name = "ACL", value_parser = |text: &str| AclEntry::parse_list(text, false))]
    remove: Option<Entries>,
    /// Replace all entries; those for the owner, the group and others are required
    #[arg(long, group = "change", value_name = "ACL", value_parser = |text: &str| AclEntry::parse_list(text, true))]
    set: Option<Entries>,
    /// Remove all but the permission bits
    #[arg(short = 'b', long, group = "change")]
    remove_all: bool,
    /// Remove the default entries
    #[arg(short = 'k', long, group = "change")]
    remove_default: bool,
    #[command(flatten)]
    targets: Targets,
}

/// One value of a flag, where clap would take a plain `Vec` for many.
type Entries = Vec<AclEntry>;

impl Setfacl {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let changes = [
            (calls::MODIFY_ACL, &self.modify),
            (calls::REMOVE_ACL_ENTRIES, &self.remove),
            (calls::SET_ACL, &self.set),
        ];
        let change = changes.into_iter().find_map(|(call, list)| Some((call, list.as_ref()?)));
        self.targets.change(session, |session, target| {
            // The files in a tree can have no default entries.
            let takes_defaults = target.is_directory() || !self.targets.recursive;
            let (name_node, path) = (&mut session.name_node, target.path);
            let Some((call, entries)) = change else {
                let call =
                    if self.remove_all { calls::REMOVE_ACL } else { calls::REMOVE_DEFAULT_ACL };
                return Ok(name_node.call(call, OnPath { path }).map(drop)?);
            };
            let mut entries = entries.clone();
            entries.retain(|entry| takes_defaults || entry.scope() == Scope::Access);
            if !entries.is_empty() {
                name_node.call(call, ChangeAcl { path, entries })?;
            }
            Ok(())
        })
    }
}

#[derive(Args)]
pub struct Getfattr {
    #[arg(required = true)]
    paths: Vec<String>,
    /// Only this attribute, such as user.origin
    #[arg(short, long, value_parser = Xattr::named)]
    name: Option<Xattr>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Getfattr {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for typed in &self.paths {
            let (path, xattrs) = (session.resolve(typed)?, Vec::from_iter(self.name.clone()));
            let request = GetXattrs { path: path.clone(), xattrs };
            let found = session.name_node.call(calls::GET_XATTRS, request)?.xattrs;
            let pairs = found.iter().map(|xattr| (xattr.full_name(), xattr.encoded_value(None)));
            if self.json {
                let pairs = pairs.map(|(name, value)| (name, value.into()));
                rows.push(json!({"path": path, "attributes": serde_json::Map::from_iter(pairs)}));
                continue;
            }
            let lines = pairs.map(|(name, value)| format!("{name}={value}"));
            let lines = [format!("# file: {path}")].into_iter().chain(lines);
            output::print(String::from_iter(lines.map(|line| format!("{}\n", printable(&line)))))?;
        }
        if self.json { output::print_json(&json!({"entries": rows})) } else { Ok(()) }
    }
}

#[derive(Args)]
pub struct Setfattr {
    /// The attribute to set, such as user.origin
    #[arg(short, long, required_unless_present = "remove", value_parser = Xattr::named)]
    name: Option<Xattr>,
    /// Its value: text, or 0x and hexadecimal, or 0s and base64
    #[arg(short, long, requires = "name", value_parser = Xattr::decode_value)]
    value: Option<Bytes>,
    /// The attribute to remove
    #[arg(short = 'x', long, value_name = "NAME", conflicts_with = "name", value_parser = Xattr::named)]
    remove: Option<Xattr>,
    #[command(flatten)]
    targets: Targets,
}

/// As [`Entries`].
type Bytes = Vec<u8>;

impl Setfattr {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let call = if self.remove.is_some() { calls::REMOVE_XATTR } else { calls::SET_XATTR };
        let named = self.name.or(self.remove).context("name an attribute")?;
        let xattr = Some(Xattr { value: self.value, ..named });
        let flags = Some(XattrFlag::Create as u32 | XattrFlag::Replace as u32);
        self.targets.change(session, |session, target| {
            let request = ChangeXattr { path: target.path, xattr: xattr.clone(), flags };
            Ok(session.name_node.call(call, request).map(drop)?)
        })
    }
}
