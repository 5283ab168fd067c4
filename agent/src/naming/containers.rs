//! Spots containers and pods by their cgroups, and looks up what they are called.
//!
//! Names come from files that the runtimes keep, not from their sockets, so a runtime that hangs
//! cannot hold up the agent.

use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::workloads;
use crate::config::Pods;

/// It prints as its name by ID.
#[derive(Debug, strum::Display)]
pub enum Container {
    #[strum(to_string = "docker:{0:.12}")]
    Docker(String),
    #[strum(to_string = "podman:{0:.12}")]
    Podman(String),
    #[strum(to_string = "k8s:{0:.12}")]
    Pod(String),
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

/// The runtimes' files, in their default places.
pub struct Runtimes {
    root: PathBuf,
}

#[derive(Deserialize)]
struct DockerConfig {
    #[serde(rename = "Name")]
    name: String,
}

#[derive(Deserialize)]
struct PodmanEntry {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

impl Runtimes {
    pub fn under(root: PathBuf) -> Self {
        Self { root }
    }

    pub fn name_of(&self, container: &Container, pods: Pods) -> Option<String> {
        match container {
            Container::Docker(id) => {
                let config: DockerConfig =
                    self.json(&format!("var/lib/docker/containers/{id}/config.v2.json"))?;
                Some(format!("docker:{}", config.name.trim_start_matches('/')))
            }
            Container::Podman(id) => {
                let list = |file| {
                    self.json::<Vec<PodmanEntry>>(&format!(
                        "var/lib/containers/storage/overlay-containers/{file}"
                    ))
                };
                let mut entries = ["containers.json", "volatile-containers.json"]
                    .into_iter()
                    .filter_map(list)
                    .flatten();
                Some(format!("podman:{}", entries.find(|entry| entry.id == *id)?.names.first()?))
            }
            // The kubelet logs to NAMESPACE_POD_UID, and neither name can hold an underscore.
            Container::Pod(uid) => {
                fs::read_dir(self.root.join("var/log/pods")).ok()?.flatten().find_map(|entry| {
                    let folder = entry.file_name();
                    let (namespace, pod) =
                        folder.to_str()?.strip_suffix(uid)?.strip_suffix('_')?.split_once('_')?;
                    Some(match (pods, workloads::of(pod)) {
                        (Pods::ByWorkload, Some(workload)) => {
                            format!("k8s:{namespace}/{workload}/{pod}")
                        }
                        _ => format!("k8s:{namespace}/{pod}"),
                    })
                })
            }
        }
    }

    fn json<T: DeserializeOwned>(&self, file: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.root.join(file)).ok()?).ok()
    }
}
