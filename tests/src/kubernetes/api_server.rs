//! A real kube-apiserver and its etcd, with RBAC and service-account tokens, and nothing else of a cluster.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ApiClient, credentials};
use crate::{Process, Run, eventually, in_guest, read, scratch, sh, within, words, write};

const FLAGS: &str = "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
    --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
    --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv \
    --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file=service-accounts.pub \
    --service-account-signing-key-file=service-accounts.key \
    --audit-policy-file=audit.json --audit-log-path=audit.log \
    --allow-privileged --enable-priority-and-fairness=false --profiling=false";

/// How much of a log is shown when a test fails.
const LOG_LINES: usize = 30;

/// It listens on loopback, and is its administrator's [`ApiClient`] as well.
pub struct ApiServer {
    admin: ApiClient,
    server: Option<Process>,
    _etcd: Process,
    port: u16,
    etcd_url: String,
    admin_token: String,
    flags: String,
    folder: TempDir,
}

impl ApiServer {
    /// Starts one, and waits until it is ready.
    pub fn start() -> Self {
        Self::start_with("", &[])
    }

    /// With `flags` that add to ours or replace them, and more `names` and addresses in its certificate.
    pub fn start_with(flags: &str, names: &[&str]) -> Self {
        assert!(
            sh("command -v kube-apiserver").succeeds(),
            "no kube-apiserver; `cargo xtask test` fetches it if micromamba is on PATH"
        );
        let folder = scratch();
        let (port, etcd_url) = (free_port(), format!("http://127.0.0.1:{}", free_port()));
        let _etcd = start_etcd(folder.path(), &etcd_url);
        let usual = ["127.0.0.1", "10.96.0.1", "kubernetes.default.svc"];
        let admin_token = credentials::generate(folder.path(), &[&usual, names].concat());
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
        });
        write(folder.path().join("audit.json"), policy.to_string());

        let admin = ApiClient::new(&url(port), &read(folder.path().join("ca.crt")), &admin_token);
        let flags = flags.into();
        let mut api =
            Self { admin, server: None, _etcd, port, etcd_url, admin_token, flags, folder };
        api.write_kubeconfig(&api.kubeconfig(), &api.admin_token, "default");
        api.start_again();
        for namespace in ["default", "kube-system"] {
            let path = format!("/api/v1/namespaces/{namespace}");
            api.await_status_200(&path);
            api.ensure_default_account(namespace);
        }
        api
    }

    /// Where it listens, also after a restart.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// It has `ca.crt` and `service-accounts.key`, which a controller manager needs, and `server.crt`
    /// and `server.key`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("admin.kubeconfig")
    }

    /// A kubeconfig with a token of a service account, which must exist.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        let file = self.folder().join(format!("{namespace}.{account}.kubeconfig"));
        self.write_kubeconfig(&file, &self.token_of(namespace, account), namespace);
        file
    }

    /// A client that may do what a service account may.
    pub fn client_of(&self, namespace: &str, account: &str) -> ApiClient {
        ApiClient::new(&url(self.port), &self.ca(), &self.token_of(namespace, account))
    }

    /// kubectl as the administrator, with arguments that have no spaces in them.
    pub fn kubectl(&self, arguments: &str) -> Command {
        self.as_admin(words("kubectl", arguments))
    }

    /// Helm, likewise.
    pub fn helm(&self, arguments: &str) -> Command {
        self.as_admin(words("helm", arguments))
    }

    /// The audit log of all service accounts. An entry has `user.username`, `verb`, `requestURI` and
    /// `responseStatus.code`. A watch has one when it starts, and one when it ends.
    pub fn audit_log(&self) -> Vec<Value> {
        let log = read(self.folder().join("audit.log"));
        // The last line may be half written.
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Its process.
    pub fn id(&self) -> u32 {
        self.server.as_ref().expect("a running API server").id()
    }

    /// Kills the API server. etcd goes on.
    pub fn stop(&mut self) {
        self.server.take().expect("a running API server").end(Signal::KILL);
    }

    /// Starts it on the same port and data, and waits until it is ready.
    pub fn start_again(&mut self) {
        self.launch(self.port);
    }

    /// Breaks every watch, and lets `meanwhile` make changes that no other client can see. Then the
    /// server is back without their history, so a watch that resumes gets 410 Gone.
    pub fn expire_watches(&mut self, meanwhile: impl FnOnce(&ApiClient)) {
        self.stop();
        self.launch(free_port());
        meanwhile(&self.admin);
        self.stop();
        // The watch cache starts empty. This is for a server that runs without one.
        let etcdctl = |arguments: &str| {
            let mut command = words("etcdctl", arguments);
            command.args(["--write-out=json", "--endpoints", &self.etcd_url]).env("no_proxy", "*");
            command
        };
        let revision = etcdctl("put /compaction now").json()["header"]["revision"].to_string();
        etcdctl(&format!("compact {revision}")).ok();
        self.start_again();
    }

    fn launch(&mut self, port: u16) {
        assert!(self.server.is_none(), "the API server is running");
        let Self { etcd_url, flags, .. } = &self;
        let flags = format!("--secure-port={port} --etcd-servers={etcd_url} {FLAGS} {flags}");
        let mut command = words("kube-apiserver", &flags);
        command.current_dir(self.folder()).stderr(log(self.folder(), "kube-apiserver"));
        // Fewer collections make it start and store objects faster. A guest has no memory to spare.
        if !in_guest() {
            command.envs([("GOGC", "400"), ("GOMEMLIMIT", "1500MiB")]);
        }
        self.server = Some(command.env("no_proxy", "*").start());
        self.admin = ApiClient::new(&url(port), &self.ca(), &self.admin_token);
        self.await_status_200("/readyz");
    }

    fn await_status_200(&mut self, path: &str) {
        within(if in_guest() { 600.0 } else { 90.0 }, path, || {
            let has_ended = self.server.as_mut().is_none_or(Process::has_ended);
            assert!(!has_ended, "the API server has ended");
            matches!(self.admin.call("GET", path, &Value::Null), Ok((200, _)))
        });
    }

    fn ca(&self) -> String {
        read(self.folder().join("ca.crt"))
    }

    fn token_of(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let reply = self.create(&path, &json!({"spec": {"expirationSeconds": 86_400}}));
        reply["status"]["token"].as_str().expect("a token").into()
    }

    fn write_kubeconfig(&self, file: &Path, token: &str, namespace: &str) {
        write(file, credentials::kubeconfig(&url(self.port), &self.ca(), token, namespace));
    }

    /// With a home of its own, a client's caches go with the test.
    fn as_admin(&self, mut command: Command) -> Command {
        command.env("KUBECONFIG", self.kubeconfig()).env("HOME", self.folder());
        command
    }
}

impl Deref for ApiServer {
    type Target = ApiClient;

    fn deref(&self) -> &ApiClient {
        &self.admin
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in ["etcd.log", "kube-apiserver.log"] {
                let log = std::fs::read_to_string(self.folder().join(name)).unwrap_or_default();
                let lines: Vec<&str> = log.lines().collect();
                println!("{name}:\n{}", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"));
            }
        }
    }
}

fn start_etcd(folder: &Path, url: &str) -> Process {
    let flags = format!(
        "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={url} --advertise-client-urls={url} \
         --listen-peer-urls=http://127.0.0.1:0 --heartbeat-interval=20 --election-timeout=100"
    );
    let etcd = words("etcd", &flags).current_dir(folder).stderr(log(folder, "etcd")).start();
    // An API server that is refused waits a second before it tries again.
    eventually("etcd listens", || TcpStream::connect(url.trim_start_matches("http://")).is_ok());
    etcd
}

fn log(folder: &Path, program: &str) -> File {
    let file = folder.join(format!("{program}.log"));
    File::options().create(true).append(true).open(file).expect("a log")
}

fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}

/// It is below the ephemeral ports, so no connection takes it while the server is stopped.
fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..32_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a port")
}
