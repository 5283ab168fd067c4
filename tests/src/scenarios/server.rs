//! The protected server, and what its client asks of it.

use std::path::Path;

use super::layout::{Layout, Placement};
use crate::{Cgroup, Disk, NOBODY, Namespace, Process, Run, eventually, sh, write};

/// Where it listens, as its client sees it.
const ADDRESS: &str = "10.77.0.1";

/// What is protected. One that `reads` reads a block of the slow disk for each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants tell of their fields")]
pub enum Server {
    /// It counts the bits of 400 kB, 1,000 times a second.
    Redis,
    /// It commits an update to the slow disk, 80 times a second.
    Postgresql,
    /// nginx passes 100 requests a second to `app`, over TCP or a Unix socket. Each takes 2 ms of CPU.
    Nginx { is_unix: bool, reads: bool },
    /// A thread for each connection, and 4 ms of CPU for each of 60 requests a second.
    Threaded { reads: bool },
}

/// A server that listens. Its first placement is the one with the target.
pub struct Running {
    pub placements: Vec<Placement>,
    /// The arguments of `tenantry-workload client`.
    pub request: String,
    _processes: Vec<Process>,
}

impl Server {
    pub(super) fn uses_disk(self) -> bool {
        matches!(
            self,
            Self::Postgresql | Self::Nginx { reads: true, .. } | Self::Threaded { reads: true }
        )
    }

    pub(super) fn start(
        self,
        layout: Layout,
        scope: &Cgroup,
        (network, disk, folder): (&Namespace, &Disk, &Path),
    ) -> Running {
        let mut placements = vec![layout.server(scope, "victim")];
        let start = |placement: &Placement, command: &str| {
            placement.command(0, &format!("{} {command}", network.enter())).start()
        };
        let file = |reads: bool| if reads { disk.fill("served", 16) } else { String::new() };
        let (processes, request) = match self {
            Self::Redis => {
                let server = start(&placements[0], "redis-server --save '' --protected-mode no");
                network.await_listener(6379);
                sh(format!("{} redis-cli setrange bits 400000 x", network.enter())).ok();
                (vec![server], format!("lines {ADDRESS}:6379 4 1000 'bitcount bits'"))
            }
            Self::Postgresql => {
                let server = start(&placements[0], &postgresql(disk));
                create_table(network, disk);
                let update = "update counts set count = count + 1 where id = {}";
                (vec![server], format!("postgresql {ADDRESS}:5432 8 80 '{update}'"))
            }
            Self::Nginx { is_unix, reads } => {
                let socket = folder.join("app.sock");
                let backend = if is_unix {
                    format!("unix:{}", socket.display())
                } else {
                    "127.0.0.1:7000".into()
                };
                placements.push(layout.server(scope, "app"));
                let app = start(
                    &placements[1],
                    &format!("tenantry-workload compute {backend} 2 {}", file(reads)),
                );
                let front = start(&placements[0], &nginx_proxy(folder, &backend));
                match is_unix {
                    true => eventually("the backend listens", || socket.exists()),
                    false => network.await_listener(7000),
                }
                network.await_listener(8000);
                (vec![app, front], format!("http {ADDRESS}:8000 8 100 /"))
            }
            Self::Threaded { reads } => {
                let command = format!("tenantry-workload compute 0.0.0.0:8000 4 {}", file(reads));
                let server = start(&placements[0], &command);
                network.await_listener(8000);
                (vec![server], format!("http {ADDRESS}:8000 8 60 /"))
            }
        };
        Running { placements, request, _processes: processes }
    }
}

/// Makes a database, and returns the command that serves it.
fn postgresql(disk: &Disk) -> String {
    // It will not run as root. This way it seems not to, and can still read a checkout in /root.
    let launcher = format!("unshare --map-user={NOBODY}");
    let data = disk.mount.join("data").display().to_string();
    disk.set_fast(true);
    sh(format!(
        "{launcher} initdb --no-sync --no-locale --auth=trust --username=postgres {data}
         echo 'host all all all trust' >> {data}/pg_hba.conf"
    ))
    .ok();
    let settings =
        "-c listen_addresses='*' -c unix_socket_directories= -c dynamic_shared_memory_type=mmap";
    format!("{launcher} postgres -D {data} {settings} 2> /dev/null")
}

fn create_table(network: &Namespace, disk: &Disk) {
    let create = "create table counts as select generate_series(0, 15) as id, 0 as count";
    let psql = format!(
        "{} psql --host 127.0.0.1 --username postgres -c '{create}' -c checkpoint",
        network.enter()
    );
    eventually("the database has its table", || sh(&psql).succeeds());
    disk.sync();
    disk.set_fast(false);
}

/// The command for an nginx on port 8000 that makes a new connection to `backend` for each request.
pub fn nginx_proxy(folder: &Path, backend: &str) -> String {
    let temporary = nginx_temp_paths();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; keepalive_requests 100000000; {temporary}
                 server {{ listen 8000; location / {{ proxy_pass http://{backend}; }} }} }}"
    );
    write(folder.join("nginx.conf"), config);
    format!("nginx -e stderr -p {} -c nginx.conf", folder.display())
}

/// The directives that keep nginx's temporary files in its prefix folder.
pub fn nginx_temp_paths() -> String {
    ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat()
}
