//! A project of Docker Compose, in a guest with systemd.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Run, as_owner, scratch, words, write};

/// It is taken down when this is dropped.
pub struct ComposeProject {
    host: String,
    folder: TempDir,
}

impl ComposeProject {
    /// Starts `services` on the engine at `host`. They have the image, the files and the network of
    /// [`Docker::run`](crate::Docker::run).
    pub fn up(host: &str, name: &str, mut services: Value) -> Self {
        for service in services.as_object_mut().expect("services by name").values_mut() {
            service["image"] = json!("busybox");
            service["pull_policy"] = json!("never");
            service["network_mode"] = json!("none");
            service["stop_signal"] = json!("KILL");
            service["volumes"] = json!(["/usr:/usr:ro", "/guest/bin:/sbin:ro"]);
        }
        let project = Self { host: host.into(), folder: scratch() };
        let file = json!({"name": name, "services": services});
        write(project.folder.path().join("compose.yaml"), file.to_string());
        project.run("up --detach");
        project
    }

    /// Runs `docker-compose`, and returns its output.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        as_owner(|| self.command(arguments).ok())
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = words("docker-compose", arguments);
        command.current_dir(&self.folder).env("DOCKER_HOST", &self.host);
        command
    }
}

impl Drop for ComposeProject {
    fn drop(&mut self) {
        as_owner(|| self.command("down").outcome());
    }
}
