//! Three members of etcd, and a record of all that is written to them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::Value;

use super::HOSTS;
use crate::{Process, Run, await_some, eventually, read, sh, signal};

/// They take only clients and peers that have a certificate from `tenantry certs`.
pub struct Etcd {
    /// More flags for the members that start from now on.
    pub flags: String,
    members: BTreeMap<u8, Process>,
    watchers: Vec<Process>,
    launchers: [String; 3],
    home: PathBuf,
}

/// A change to one key.
pub struct Write {
    /// Which.
    pub key: String,
    /// How its value begins. That of a deletion is empty.
    pub head: Vec<u8>,
}

impl Etcd {
    /// `home` has the certificates, and each launcher enters a host.
    pub(super) fn start(home: &Path, launchers: [String; 3]) -> Self {
        let (flags, members, watchers) = Default::default();
        let mut etcd = Self { flags, members, watchers, launchers, home: home.into() };
        HOSTS.into_iter().for_each(|host| etcd.ensure_running(host));
        eventually("etcd has a quorum", || etcd.control(1, "get /").succeeds());
        etcd
    }

    pub(super) fn urls() -> String {
        HOSTS.map(|host| format!("https://10.77.{host}.2:2379")).join(",")
    }

    /// Starts a member, unless it runs.
    pub fn ensure_running(&mut self, host: u8) {
        if self.members.get_mut(&host).is_some_and(|member| !member.has_ended()) {
            return;
        }
        let peers = HOSTS.map(|host| format!("h{host}=https://10.77.{host}.2:2380")).join(",");
        let (own, tls) = (format!("https://10.77.{host}.2"), format!("tls/h{host}/etcd"));
        let script = format!(
            "exec {} etcd --name h{host} --data-dir etcd-{host} --initial-cluster {peers} \
             --listen-client-urls {own}:2379 --advertise-client-urls {own}:2379 \
             --listen-peer-urls {own}:2380 --initial-advertise-peer-urls {own}:2380 \
             --client-cert-auth --trusted-ca-file {tls}-ca.pem --cert-file {tls}-cert.pem --key-file {tls}-key.pem \
             --peer-client-cert-auth --peer-trusted-ca-file {tls}-ca.pem --peer-cert-file {tls}-cert.pem \
             --peer-key-file {tls}-key.pem --pre-vote {}",
            self.launchers[usize::from(host) - 1],
            self.flags
        );
        let log = File::create(self.home.join(format!("etcd-{host}.log"))).expect("a log");
        self.members.insert(host, sh(script).current_dir(&self.home).stderr(log).start());
    }

    /// Sends a member a signal, and waits for its end if that is SIGKILL.
    pub fn signal(&mut self, host: u8, with: Signal) {
        let member = self.members.get_mut(&host).expect("a member");
        if with == Signal::KILL { _ = member.end(with) } else { signal(member.id(), with) }
    }

    /// etcdctl on a host, for that host's member. The `arguments` are a shell's.
    pub fn control(&self, host: u8, arguments: &str) -> Command {
        self.script(&format!("{} {arguments}", self.etcdctl(host)))
    }

    fn etcdctl(&self, host: u8) -> String {
        let (launcher, tls) = (&self.launchers[usize::from(host) - 1], format!("tls/h{host}/etcd"));
        format!(
            "{launcher} etcdctl --endpoints https://10.77.{host}.2:2379 --cacert {tls}-ca.pem --cert {tls}-cert.pem --key {tls}-key.pem"
        )
    }

    fn script(&self, script: &str) -> Command {
        let mut command = sh(script);
        command.current_dir(&self.home).env("no_proxy", "*");
        command
    }

    /// The host of etcd's own leader.
    pub fn leader(&self) -> u8 {
        let leads = |host: &u8| {
            let status =
                &self.control(*host, "endpoint status --write-out json").json()[0]["Status"];
            status["leader"] == status["header"]["member_id"]
        };
        await_some("a member leads", || HOSTS.into_iter().find(leads))
    }

    /// Begins to record. Each member is watched, since the history is compacted while one is away.
    pub fn watch(&mut self) {
        for host in HOSTS {
            let shorten = r#".Events[]?.kv | [.mod_revision, .key, (.value // "")[:20]]"#;
            let script = format!(
                "while sleep 0.1; do {} watch --prefix / --write-out json 2> /dev/null || true; done \
                 | jq --unbuffered --compact-output '{shorten}' > writes-{host}",
                self.etcdctl(host)
            );
            self.watchers.push(self.script(&script).start());
        }
        eventually("each member is watched", || {
            self.control(1, "put /watched yes").ok();
            HOSTS.iter().all(|host| !self.recorded_by(*host).is_empty())
        });
    }

    /// By revision, all that has been recorded.
    pub fn writes(&self) -> BTreeMap<u64, Vec<Write>> {
        let mut all: BTreeMap<u64, BTreeMap<String, Vec<u8>>> = BTreeMap::new();
        for event in HOSTS.into_iter().flat_map(|host| self.recorded_by(host)) {
            let [key, head] = [1, 2].map(|at| {
                BASE64_STANDARD.decode(event[at].as_str().expect("text")).expect("base64")
            });
            let revision = all.entry(event[0].as_u64().expect("a revision")).or_default();
            revision.insert(String::from_utf8(key).expect("a key"), head);
        }
        let list = |writes: BTreeMap<_, _>| {
            writes.into_iter().map(|(key, head)| Write { key, head }).collect()
        };
        all.into_iter().map(|(revision, writes)| (revision, list(writes))).collect()
    }

    fn recorded_by(&self, host: u8) -> Vec<Value> {
        let file = self.home.join(format!("writes-{host}"));
        let text = if file.exists() { read(file) } else { String::new() };
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
