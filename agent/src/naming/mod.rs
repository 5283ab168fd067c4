//! Which workflow a cgroup belongs to, and whether it may be throttled.
//!
//! The nearest cgroup on the way up that somebody has named decides: by `attach`, by a rule, or as
//! the managed cgroup of a `run`. Failing that, the layout of the path does. `splits` and
//! `tenants` name the work inside a server.

pub mod attachments;
pub mod containers;
pub mod critical;
mod engines;
mod layout;
mod podman;
mod pods;
pub mod splits;
pub mod subnet;
mod tenants;
mod workloads;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenantry_model::Workflow;

use self::attachments::Attachments;
use self::containers::{Description, Runtimes};
use self::critical::{CriticalCgroups, is_protected_unit};
pub use self::splits::SplitBy;
use self::splits::Splits;
pub use self::tenants::{address_workflow, other_tenants, own_work, process_workflow};
use crate::config::{Config, Pattern, Rule};
use crate::host::{cgroupfs, systemd, threaded};
use crate::managed_cgroups;

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub workflow: Workflow,
    pub protected: bool,
    /// A container's runtime has yet to say what it is called, so ask again.
    pub provisional: bool,
    /// The container or pod that it is named after.
    pub container: Option<Arc<Description>>,
}

impl From<Workflow> for Name {
    fn from(workflow: Workflow) -> Self {
        Self { workflow, protected: false, provisional: false, container: None }
    }
}

pub struct Namer {
    scope: PathBuf,
    pub config: Config,
    /// The root, and the cgroups of init and of this process.
    protected_cgroups: Vec<PathBuf>,
    /// That of this process, unless it is the root, where anything may run.
    own_cgroup: Option<PathBuf>,
    pub critical: CriticalCgroups,
    pub runtimes: Runtimes,
    pub attachments: Attachments,
    pub splits: Splits,
}

impl Namer {
    pub fn new(scope: PathBuf, config: Config) -> Self {
        let [init, own] = [1, std::process::id()].map(|pid| cgroupfs::cgroup_of(pid, None));
        Self {
            scope,
            config,
            protected_cgroups: [init, own.clone(), Some("/".into())]
                .into_iter()
                .flatten()
                .collect(),
            own_cgroup: own.filter(|path| path != Path::new("/")),
            critical: CriticalCgroups::default(),
            runtimes: Runtimes::under("/".into()),
            attachments: Attachments::default(),
            splits: Splits::default(),
        }
    }

    pub fn name(&self, path: &Path) -> Name {
        let path = threaded::server_of(path).unwrap_or(path);
        let mut name = self.name_of_work(path);
        name.protected |= self.protected_cgroups.iter().any(|cgroup| cgroup == path);
        name
    }

    /// Whether this is the agent's cgroup, or the controller's service.
    pub fn is_control_plane(&self, path: &Path) -> bool {
        self.own_cgroup.as_deref() == Some(path) || path.ends_with("tenantry-controller.service")
    }

    /// Whether the config protects this workflow, or one above it.
    pub fn protects(&self, workflow: &Workflow) -> bool {
        self.config.protect.iter().any(|protected| protected.covers(workflow))
    }

    /// Whether each process in a cgroup is protected. Anything may run beside init or the agent.
    pub fn is_critical(&self, path: &Path) -> bool {
        self.name_of_work(threaded::server_of(path).unwrap_or(path)).protected
    }

    /// It is protected only for what it is itself, and not for init or the agent.
    fn name_of_work(&self, path: &Path) -> Name {
        let mut name = layout::name(self.within_scope(path), &self.runtimes, &self.config);
        if let Some(workflow) = path.ancestors().find_map(|ancestor| self.given(ancestor)) {
            name = Name { workflow, provisional: false, ..name };
        }
        let compose = name.container.as_ref().and_then(|it| it.compose.as_ref());
        name.protected |= self.protects(&name.workflow)
            || compose.is_some_and(|it| self.protects(&it.alias))
            || self.critical.process_in(path).is_some()
            || path.ancestors().filter_map(|above| self.unit_at(above)).any(is_protected_unit);
        name
    }

    /// The name that somebody gave to this very cgroup.
    fn given(&self, path: &Path) -> Option<Workflow> {
        let unit = self.unit_at(path);
        let matches = |rule: &&Rule| match &rule.pattern {
            Pattern::Cgroup(glob) => glob.is_match(path),
            Pattern::Unit(glob) => unit.is_some_and(|unit| glob.is_match(unit)),
            Pattern::Session(_) | Pattern::Address(_) => false,
        };
        let attached = self.attachments.of(path, unit).cloned();
        attached
            .or_else(|| managed_cgroups::workflow_at(self.within_scope(path)))
            .or_else(|| self.config.rules.iter().find(matches).map(|rule| rule.workflow.clone()))
    }

    pub fn unit_at<'a>(&self, path: &'a Path) -> Option<&'a str> {
        systemd::unit_at(path).or_else(|| systemd::unit_at(self.within_scope(path)))
    }

    fn within_scope<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.scope).unwrap_or(Path::new(""))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn namer(config: &str) -> Namer {
        let config = toml::from_str(config).unwrap();
        Namer { protected_cgroups: vec!["/".into()], ..Namer::new("/".into(), config) }
    }

    #[test]
    fn the_nearest_given_name_wins_and_children_inherit_it() {
        let namer = namer(
            "[[rule]]\ncgroup = 'batch/*/'\nworkflow = 'etl'\n\
             [[rule]]\nunit = 'postgresql@*'\nworkflow = 'db'\n\
             [[rule]]\ncgroup = '/system.slice'\nworkflow = 'system'",
        );
        let name = |path: &str| namer.name(path.as_ref()).workflow.to_string();
        assert_eq!(name("/batch"), "batch");
        assert_eq!(name("/batch/7/worker"), "etl");
        assert_eq!(name("/system.slice/postgresql@16.service/inner"), "db");
        assert_eq!(name("/system.slice/cron.service"), "system");
        assert_eq!(name("/tenantry.workflows/etl.workflow/a.workflow/from-1"), "etl/a");
    }

    #[test]
    fn a_user_cannot_claim_a_name_or_protection_by_making_cgroups() {
        let namer = namer("[[rule]]\nunit = 'postgresql'\nworkflow = 'db'");
        for forged in ["postgresql.service", "ssh.service", "tenantry.workflows/db.workflow"] {
            let name =
                namer.name(&Path::new("/user.slice/user-7.slice/user@7.service").join(forged));
            assert_eq!(name.workflow.parts().next(), Some("user-7"));
            assert!(!name.protected);
        }
    }

    #[test]
    fn ssh_init_and_what_the_config_lists_are_protected() {
        let namer = namer("protect = ['db']");
        let protected = |path: &str| namer.name(path.as_ref()).protected;
        assert!(protected("/") && protected("/init.scope") && protected("/db/replica"));
        assert!(
            protected("/system.slice/ssh.service")
                && protected("/system.slice/tenantry-agent.service")
        );
        assert!(protected("/system.slice/ssh.socket") && protected("/system.slice/dbus.socket"));
        assert!(!protected("/system.slice/sshguard.service") && !protected("/dbx"));
        assert!(!protected("/tenantry.slice/tenantry-run-1.scope/etl.workflow"));
    }
}
