//! The agent's config file.

use std::path::Path;

use anyhow::Context;
use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;
use tenantry_model::{Label, Workflow};

use crate::host::systemd::full_unit_name;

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
    /// Rules that assign cgroups to workflows. On one cgroup, the first match wins.
    #[serde(default, rename = "rule")]
    pub(crate) rules: Vec<Rule>,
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

/// Gives a name to the cgroups that match, and to all below them.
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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    /// A glob for either a `cgroup` path or a systemd `unit`. `*` stays within one level, `**` does not.
    cgroup: Option<String>,
    unit: Option<String>,
    /// The workflow of the matching cgroups and their descendants.
    workflow: String,
}

impl TryFrom<WrittenRule> for Rule {
    type Error = anyhow::Error;

    fn try_from(rule: WrittenRule) -> anyhow::Result<Self> {
        // Units' names hold backslashes, which therefore escape nothing here.
        let glob = |text: &str| {
            let glob =
                GlobBuilder::new(text).literal_separator(true).backslash_escape(false).build();
            glob.map(|glob| glob.compile_matcher())
        };
        let pattern = match (rule.cgroup, rule.unit) {
            (Some(cgroup), None) => {
                Pattern::Cgroup(glob(&format!("/{}", cgroup.trim().trim_matches('/')))?)
            }
            (None, Some(unit)) => Pattern::Unit(glob(&full_unit_name(unit.trim()))?),
            _ => anyhow::bail!("a rule needs either `cgroup` or `unit`, and not both"),
        };
        Ok(Self { pattern, workflow: Workflow::chosen(rule.workflow.trim())? })
    }
}
