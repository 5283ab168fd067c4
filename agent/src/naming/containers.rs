//! Spots containers and pods by their cgroups, and looks up what they are called.

use std::path::PathBuf;
use std::sync::Arc;

use tenantry_kubernetes::{Annotations, Objects};
use tenantry_model::Workflow;

use super::{engines, pods};
use crate::config::Config;

/// It prints as its name by ID.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Container {
    #[strum(to_string = "docker:{0:.12}")]
    Docker(String),
    #[strum(to_string = "podman:{0:.12}")]
    Podman(String),
    #[strum(to_string = "k8s:{0:.12}")]
    Pod(String),
}

/// What its runtime says of one.
#[derive(Debug, PartialEq)]
pub struct Description {
    pub container: Container,
    pub workflow: Workflow,
    /// Whether it is a pod that the node or the cluster depends on.
    pub is_critical: bool,
    pub compose: Option<Compose>,
    pub labels: Annotations,
    /// Whether its labels could not be read this time.
    pub is_partial: bool,
}

/// A container's place in a Compose project.
#[derive(Debug, PartialEq)]
pub struct Compose {
    pub service: Workflow,
    /// The name that it would have outside the project, which limits and `protect` can use too.
    pub alias: Workflow,
}

impl Container {
    /// The container whose cgroup is called `name`, in a parent called `above`, under either the
    /// cgroupfs driver or systemd's.
    pub fn at(above: &str, name: &str) -> Option<Self> {
        let bare = name.trim_end_matches(".scope").trim_end_matches(".slice");
        let id = |id: &&str| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let docker = if above == "docker" { Some(bare) } else { bare.strip_prefix("docker-") };
        let podman = bare.strip_prefix("libpod-").map(|id| id.trim_start_matches("conmon-"));

        // A Guaranteed pod sits directly in kubepods. A static pod's UID has no dashes.
        let in_kubepods =
            above.contains("kubepods") || ["burstable", "besteffort"].contains(&above);
        let uid =
            bare.rsplit_once("pod").filter(|_| in_kubepods).map(|(_, uid)| uid.replace('_', "-"));
        let uid = uid.filter(|uid| {
            uid.len() >= 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
        });

        uid.map(Self::Pod)
            .or_else(|| docker.filter(id).map(|id| Self::Docker(id.into())))
            .or_else(|| podman.filter(id).map(|id| Self::Podman(id.into())))
    }
}

impl Description {
    /// With nothing but a name.
    pub fn new(container: &Container, name: &str) -> Self {
        let (container, workflow) = (container.clone(), Workflow::sanitized(name));
        Self {
            container,
            workflow,
            is_critical: false,
            compose: None,
            labels: Default::default(),
            is_partial: false,
        }
    }
}

/// The runtimes' files, in their default places, and what the API server says of this node's pods.
pub struct Runtimes {
    root: PathBuf,
    pub objects: Arc<Objects>,
}

impl Runtimes {
    pub fn under(root: PathBuf) -> Self {
        Self { root, objects: Arc::default() }
    }

    pub fn describe(&self, container: &Container, config: &Config) -> Option<Description> {
        match container {
            Container::Docker(id) => Some(engines::docker(&self.root, id)?.describe(container)),
            Container::Podman(id) => Some(engines::podman(&self.root, id)?.describe(container)),
            Container::Pod(uid) => {
                let known = self.objects.pods.get(uid.as_str()).cloned();
                let pod = known.or_else(|| pods::from_logs(&self.root, uid).map(Arc::new))?;
                let named = Description::new(container, &pods::name(&pod, uid, config));
                Some(Description { is_critical: pods::is_critical(&pod, uid), ..named })
            }
        }
    }
}
