//! The agent's config file.

use std::path::Path;

use anyhow::{Context, ensure};
use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Deserializer};
use tenantry_model::{Label, Workflow};

use crate::host::systemd::full_unit_name;
use crate::naming::SplitBy;
use crate::naming::subnet::Subnet;

/// More would leave no levels for the tenants inside a pod.
const MAX_POD_LABELS: usize = 3;

/// Everything in it is optional.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The host name to report under. Changing it needs a restart. [default: the system's]
    host: Option<Label>,
    /// Workflows that no limit or policy may throttle on this host, such as `["payments"]`.
    #[serde(default)]
    pub(crate) protect: Vec<Workflow>,
    /// Users besides root, by name or UID, whose metered daemons may charge any workflow.
    #[serde(default)]
    pub(crate) trust: Vec<User>,
    /// How pods are named: `"by-name"` or `"by-workload"`. [default: `"by-name"`]
    #[serde(default)]
    pub(crate) pods: Pods,
    /// Up to three labels of pods, such as `["team"]`. Each adds a level `KEY=VALUE` to their names, below the namespace.
    #[serde(default, rename = "pod-labels", deserialize_with = "label_keys")]
    pub(crate) pod_labels: Vec<String>,
    /// Rules that assign cgroups, PostgreSQL sessions and addresses to workflows. On one cgroup or session, the first match wins.
    #[serde(default, rename = "rule")]
    pub(crate) rules: Vec<Rule>,
    /// How servers are split into tenants. For one workflow, `tenantry split` overrides these, and the first of these wins. [default: PostgreSQL by role]
    #[serde(default, rename = "split")]
    pub(crate) splits: Vec<Split>,
}

impl Config {
    /// Where the file is when nobody says.
    const DEFAULT: &str = "/etc/tenantry/agent.toml";

    /// Reads `file`, or else the default file if there is one.
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        let file = file.or(Some(Path::new(Self::DEFAULT)).filter(|default| default.exists()));
        file.map_or_else(|| Ok(Self::default()), tenantry_service::config::load)
    }

    /// The name under which this host reports.
    pub fn host(&self) -> anyhow::Result<Label> {
        let own = || {
            let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
            name.parse()
                .with_context(|| format!("cannot report as {name:?}; set another name with --host"))
        };
        self.host.clone().map_or_else(own, Ok)
    }

    /// Whether this user's daemons may charge their work to any workflow.
    pub(crate) fn trusts(&self, uid: u32) -> bool {
        uid == 0 || self.trust.iter().any(|user| user.0 == uid)
    }
}

/// How Kubernetes pods are named.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Pods {
    /// `k8s:NAMESPACE/POD`
    #[default]
    ByName,
    /// `k8s:NAMESPACE/WORKLOAD/POD`, so that one limit covers all replicas and outlasts a rollout.
    ByWorkload,
}

fn label_keys<'de, D: Deserializer<'de>>(keys: D) -> Result<Vec<String>, D::Error> {
    let keys =
        Vec::from_iter(Vec::<String>::deserialize(keys)?.iter().map(|it| it.trim().to_owned()));
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    if keys.len() > MAX_POD_LABELS
        || keys.iter().any(|it| it.is_empty() || !it.chars().all(is_allowed))
    {
        let why =
            format!("list up to {MAX_POD_LABELS} keys of labels, such as \"team\", with no values");
        return Err(serde::de::Error::custom(why));
    }
    Ok(keys)
}

/// A user whose daemons may charge their work to any workflow.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "WrittenUser")]
pub(crate) struct User(pub u32);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a user is a name in quotes, or a number")]
enum WrittenUser {
    Number(u32),
    Name(String),
}

impl TryFrom<WrittenUser> for User {
    type Error = anyhow::Error;

    fn try_from(user: WrittenUser) -> anyhow::Result<Self> {
        let name = match &user {
            WrittenUser::Number(number) => return Ok(Self(*number)),
            WrittenUser::Name(name) => name.trim(),
        };
        let known = nix::unistd::User::from_name(name)?.map(|user| user.uid.as_raw());
        known.or(name.parse().ok()).map(Self).with_context(|| format!("there is no user {name:?}"))
    }
}

/// Splits the servers in a workflow into tenants.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Split {
    /// The server's workflow. The setting covers its descendants too, and the nearest one wins.
    #[serde(deserialize_with = "chosen")]
    pub workflow: Workflow,
    /// `"role"` or `"database"` for PostgreSQL, `"client"` for any server, or `"off"`.
    pub by: SplitBy,
}

fn chosen<'de, D: Deserializer<'de>>(name: D) -> Result<Workflow, D::Error> {
    Workflow::chosen(String::deserialize(name)?.trim()).map_err(serde::de::Error::custom)
}

/// Gives a name to the work that matches.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenRule")]
pub(crate) struct Rule {
    pub pattern: Pattern,
    pub workflow: Workflow,
}

#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    Cgroup(GlobMatcher),
    Unit(GlobMatcher),
    Session(SessionPattern),
    Address(Subnet),
}

/// Matches the PostgreSQL sessions that meet every condition given.
#[derive(Clone, Debug)]
pub(crate) struct SessionPattern {
    pub server: Workflow,
    pub role: Option<GlobMatcher>,
    pub database: Option<GlobMatcher>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    /// A glob for either a `cgroup` path or a systemd `unit`, whose descendants match too. `*` stays within one level, `**` does not.
    cgroup: Option<String>,
    unit: Option<String>,
    /// A glob for the `role` of a PostgreSQL session, for its `database`, or one for each.
    role: Option<String>,
    database: Option<String>,
    /// The workflow of the servers that a `role` or `database` rule is for. Such a rule needs it.
    server: Option<String>,
    /// An IPv4 or IPv6 address or CIDR network, for callers of any server that is split by client. The longest prefix wins.
    address: Option<String>,
    /// The workflow of what matches.
    workflow: String,
}

impl TryFrom<WrittenRule> for Rule {
    type Error = anyhow::Error;

    fn try_from(rule: WrittenRule) -> anyhow::Result<Self> {
        let WrittenRule { cgroup, unit, role, database, server, address, workflow } = rule;
        // Units' names hold backslashes, which therefore escape nothing here.
        let glob = |text: &str, is_path| {
            let glob =
                GlobBuilder::new(text).literal_separator(is_path).backslash_escape(false).build();
            glob.map(|glob| glob.compile_matcher())
        };
        let name_glob = |text: Option<String>| text.map(|it| glob(it.trim(), false)).transpose();
        let is_session = role.is_some() || database.is_some();
        ensure!(is_session || server.is_none(), "`server` goes only with `role` or `database`");
        let pattern = match (cgroup, unit, address, is_session) {
            (Some(cgroup), None, None, false) => {
                Pattern::Cgroup(glob(&format!("/{}", cgroup.trim().trim_matches('/')), true)?)
            }
            (None, Some(unit), None, false) => {
                Pattern::Unit(glob(&full_unit_name(unit.trim()), true)?)
            }
            (None, None, Some(address), false) => Pattern::Address(address.trim().parse()?),
            (None, None, None, true) => Pattern::Session(SessionPattern {
                // Any user can start a PostgreSQL, and could charge the rule's workflow with it.
                server: Workflow::chosen(
                    server.context("a rule on a `role` or a `database` needs a `server`")?.trim(),
                )?,
                role: name_glob(role)?,
                database: name_glob(database)?,
            }),
            _ => anyhow::bail!(
                "a rule needs one of `cgroup`, `unit`, `address`, `role` and `database`; only the last two can be combined"
            ),
        };
        Ok(Self { pattern, workflow: Workflow::chosen(workflow.trim())? })
    }
}
