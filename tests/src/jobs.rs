//! The whole stack under `tenantry up --nodes`, as somebody who runs jobs sees it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Cgroup, Run, Up, await_some, figure, scratch, sh, within};

/// The files of a directory, by name.
pub type Parts = BTreeMap<String, Vec<u8>>;

/// The files of a local folder, without the checksums that Hadoop hides there.
pub fn parts_in(folder: &Path) -> Parts {
    let files = folder.read_dir().expect("a folder").flatten();
    let named = files.map(|file| (file.file_name().to_string_lossy().into_owned(), file.path()));
    named
        .filter(|(name, _)| !name.starts_with('.'))
        .map(|(name, path)| (name, std::fs::read(path).expect("a file")))
        .collect()
}

/// A counter in a job's status, or 0.
pub fn counter(status: &Value, group: &str, name: &str) -> i64 {
    status["progress"]["counters"][group][name].as_i64().unwrap_or(0)
}

/// The seconds from a job's submission to its end.
pub fn duration_of(status: &Value) -> f64 {
    (figure(status, "ended_ms") - figure(status, "submitted_ms")) / 1e3
}

/// The daemons, and a local folder in which commands run.
pub struct Jobs {
    up: Up,
    folder: TempDir,
}

impl Jobs {
    /// With these flags for `up`.
    pub fn start(flags: &str) -> Self {
        Self::on(Up::start(flags))
    }

    /// On daemons that run already.
    pub fn on(up: Up) -> Self {
        Self { up, folder: scratch() }
    }

    /// The local folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A shell script, in which `tenantry` is a command for this cluster.
    pub fn sh(&self, script: impl AsRef<str>) -> Command {
        let mut command = sh(script);
        command.env("TENANTRY_DIR", self.dir()).env("no_proxy", "*").current_dir(self.folder());
        command
    }

    /// One of the addresses in `endpoints.json`.
    pub fn url(&self, name: &str) -> String {
        self.endpoints()[name].as_str().expect("a URL").into()
    }

    /// Runs `tenantry job` with these shell words, asserts success, and returns the job's ID.
    #[track_caller]
    pub fn job(&self, arguments: impl AsRef<str>) -> String {
        self.sh(format!("tenantry job {}", arguments.as_ref())).ok().trim().into()
    }

    /// What `job status` says.
    pub fn status(&self, id: &str) -> Value {
        self.tenantry(&format!("job status {id} --json")).json()
    }

    /// Waits for a job's end, asserts success, and returns its status.
    #[track_caller]
    pub fn await_success(&self, id: &str) -> Value {
        within(180.0, "the job ends", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let reply = self.tenantry(&format!("job status {id} --json")).outcome().stdout;
            serde_json::from_str::<Value>(&reply).is_ok_and(|status| status["ended_ms"].is_u64())
        });
        let status = self.status(id);
        assert_eq!(status["state"], "finished", "{status:#}");
        status
    }

    /// The files of a directory in the store.
    pub fn parts(&self, directory: &str) -> Parts {
        let copy = format!("copy-{:08x}", fastrand::u32(..));
        self.sh(format!("tenantry fs get {directory} {copy}")).ok();
        parts_in(&self.folder().join(copy))
    }

    /// The cgroup that holds it all.
    pub fn cgroup(&self) -> Cgroup {
        Cgroup::at(&self.url("cgroup"))
    }

    /// The cgroups of the containers with `text` in their names.
    pub fn containers(&self, text: &str) -> Vec<PathBuf> {
        let is_it = |dir: &PathBuf| {
            let name = dir.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with("container_") && name.contains(text)
        };
        self.cgroup().descendants().into_iter().filter(is_it).collect()
    }

    /// Waits for such a container to have a process, and returns the first.
    pub fn await_process(&self, text: &str) -> u32 {
        await_some("such a container runs", || {
            let listed = self
                .containers(text)
                .into_iter()
                .flat_map(|dir| std::fs::read_to_string(dir.join("cgroup.procs")));
            listed.filter_map(|pids| pids.lines().flat_map(str::parse::<u32>).min()).next()
        })
    }

    /// A `field` of each top-level workflow, with all that had happened when this was called.
    pub fn usage(&self, field: &str) -> BTreeMap<String, f64> {
        // Usage is at most two seconds behind, and a metered daemon's own row one more.
        std::thread::sleep(std::time::Duration::from_millis(3200));
        let reply = self.tenantry("usage --json").json();
        let rows = reply["workflows"].as_array().expect("workflows").iter();
        rows.map(|row| (row["name"].as_str().expect("a name").into(), figure(row, field))).collect()
    }

    /// The CPU seconds that have left the daemons' row in `usage`, and are not the store's own. They
    /// have gone to tenants, or came before the agent.
    pub fn daemons_cpu_for_tenants(&self, usage: &BTreeMap<String, f64>) -> f64 {
        self.cgroup().child("tenantry").cpu_seconds() - usage["tenantry"] - usage["system"]
    }

    /// The CPU seconds of all containers, ended ones too.
    pub fn containers_cpu(&self) -> f64 {
        let children = self.cgroup().dir.read_dir().expect("a cgroup").flatten();
        let names = children.map(|entry| entry.file_name().display().to_string());
        let nodes = names.filter(|name| name.starts_with("tenantry.node-"));
        nodes.map(|name| self.cgroup().child(&name).cpu_seconds()).sum()
    }

    /// Generates, sorts and validates so many records at replication 1, asserts that the checksums
    /// agree, and returns the three statuses.
    pub fn terasort(&self, rows: u64, files: u32, flags: &str) -> [Value; 3] {
        let steps = [
            format!("teragen -D rows={rows} -D mapreduce.job.maps={files} -output /{rows}/random"),
            format!("terasort -input /{rows}/random -output /{rows}/sorted {flags}"),
            format!("teravalidate -input /{rows}/sorted -output /{rows}/report"),
        ];
        let statuses = steps
            .map(|step| self.status(&self.job(format!("example {step} -D dfs.replication=1"))));
        let [written, _, read] =
            statuses.each_ref().map(|status| counter(status, "Tera", "Checksum"));
        assert!(written == read && read > 0, "the checksums are {written} and {read}");
        statuses
    }
}

impl Deref for Jobs {
    type Target = Up;

    fn deref(&self) -> &Up {
        &self.up
    }
}
