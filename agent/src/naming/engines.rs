//! The names and labels of Docker's and Podman's containers.
//!
//! They come from files that the engines keep, not from their sockets, so an engine that hangs
//! cannot hold up the agent.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use tenantry_kubernetes::{Annotated, Annotations};
use tenantry_model::Workflow;

use super::containers::{Compose, Container, Description};
use super::podman;

const PROJECT: &str = "com.docker.compose.project";
const SERVICE: &str = "com.docker.compose.service";
/// An image that Compose has built has the two labels above, but only its containers have these.
const OF_COMPOSE_CONTAINERS: [&str; 2] =
    ["com.docker.compose.container-number", "com.docker.compose.oneoff"];

type Labels = BTreeMap<String, String>;

/// One container, as its engine has it.
pub struct Record {
    engine: &'static str,
    name: String,
    labels: Labels,
    is_partial: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerContainer {
    name: String,
    #[serde(default)]
    config: DockerConfig,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerConfig {
    labels: Option<Labels>,
}

pub fn docker(root: &Path, id: &str) -> Option<Record> {
    let json =
        fs::read(root.join(format!("var/lib/docker/containers/{id}/config.v2.json"))).ok()?;
    let DockerContainer { name, config } = serde_json::from_slice(&json).ok()?;
    let name = name.trim_start_matches('/').to_owned();
    Some(Record {
        engine: "docker",
        name,
        labels: config.labels.unwrap_or_default(),
        is_partial: false,
    })
}

pub fn podman(root: &Path, id: &str) -> Option<Record> {
    let podman::Config { name, labels, is_partial, .. } = podman::config(root, id)?;
    Some(Record { engine: "podman", name, labels, is_partial })
}

impl Record {
    pub fn describe(&self, container: &Container) -> Description {
        let labels = Annotations::parse(&self.labels, Annotated::Container, None);
        let own = Description::new(container, &format!("{}:{}", self.engine, self.name));
        let Some(service) = self.compose_service() else {
            return Description { labels, is_partial: self.is_partial, ..own };
        };
        let in_project = Description::new(container, &format!("{service}/{}", self.name));
        let compose = Some(Compose { service, alias: own.workflow });
        Description { compose, labels, ..in_project }
    }

    /// It has a prefix of its own, since a project and a container often have the same name.
    fn compose_service(&self) -> Option<Workflow> {
        OF_COMPOSE_CONTAINERS.iter().find(|label| self.labels.contains_key(**label))?;
        let part = |label| self.labels.get(label).filter(|it| !it.contains('/'));
        format!("compose:{}/{}", part(PROJECT)?, part(SERVICE)?).parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(labels: &[(&str, &str)]) -> Description {
        let labels = labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        let record = Record {
            engine: "docker",
            name: "shop-web-1".into(),
            labels: labels.collect(),
            is_partial: false,
        };
        record.describe(&Container::Docker(String::new()))
    }

    #[test]
    fn a_container_of_compose_is_in_its_project_but_one_of_its_image_is_not() {
        let labels = [(PROJECT, "shop"), (SERVICE, "web"), (OF_COMPOSE_CONTAINERS[0], "1")];
        let Description { workflow, compose, .. } = describe(&labels);
        assert_eq!(workflow.as_str(), "compose:shop/web/shop-web-1");
        assert_eq!(compose.unwrap().alias.as_str(), "docker:shop-web-1");
        assert_eq!(describe(&labels[..2]).workflow.as_str(), "docker:shop-web-1");
    }
}
