//! Debian's PostgreSQL, in the workflow `pg`.

use std::path::{Path, PathBuf};

use super::{Caller, Connection, Protocol, Usage};
use crate::{NOBODY, Run, Servers, eventually, in_guest, read, sh, write};

/// A data folder that xtask has made, since `initdb` is slow under emulation.
const GUEST_DATA: &str = "/usr/share/tenantry-test-postgresql.tar";

/// How to run it.
#[derive(Clone, Copy, Default)]
pub struct PostgresqlSpec<'a> {
    /// What to put before its command.
    pub launcher: &'a str,
    /// Lines for its config.
    pub settings: &'a str,
    /// Where to put its data folder, if not beside the cluster's.
    pub mount: Option<&'a Path>,
}

/// A server with the roles `analytics` and `shop`. It trusts all but [`Self::STRANGER`].
pub struct Postgresql {
    data: PathBuf,
    socket: PathBuf,
    /// A connection as `postgres`.
    pub admin: Connection,
}

impl Postgresql {
    /// The last byte of the address whose callers are asked for a password, and give a wrong one.
    pub const STRANGER: u8 = 66;
    pub(super) const PORT: u16 = 5432;

    /// Makes its data folder, starts it, and waits until it is ready.
    pub fn start(servers: &mut Servers, spec: PostgresqlSpec) -> Self {
        let home = servers.cluster.dir().to_owned();
        let data = spec.mount.unwrap_or(&home).join("pg");
        // It will not run as root. This way it seems not to, and its shared memory ends with it.
        let unprivileged = format!("unshare --ipc --map-user={NOBODY}");
        let flags = "--no-sync --no-locale --auth=trust --username=postgres --wal-segsize=1";
        let create = match in_guest() {
            true => format!("mkdir \"$0\"; tar --no-same-owner -xf {GUEST_DATA} -C \"$0\""),
            false => format!("{unprivileged} initdb {flags} \"$0\""),
        };
        sh(create).arg(&data).ok();
        let stranger = format!("host all all 127.0.0.{}/32 password", Self::STRANGER);
        let access = format!("local all all trust\n{stranger}\nhost all all all trust\n");
        write(data.join("pg_hba.conf"), access);
        let config = format!(
            "listen_addresses = '127.0.0.1'\nunix_socket_directories = '{}'\nfsync = off\njit = off
             shared_buffers = 16MB\ndynamic_shared_memory_type = mmap\n{}\n",
            home.display(),
            spec.settings
        );
        write(data.join("postgresql.conf"), config);
        let command =
            format!("{} {unprivileged} postgres -D '{}' 2> pg.log", spec.launcher, data.display());
        servers.start("pg", Self::PORT, &command);
        eventually("it is ready", || read(home.join("pg.log")).contains("ready to accept"));
        let admin = Self::caller("postgres").connect(&servers.network);
        let mut server = Self { data, socket: home.join(".s.PGSQL.5432"), admin };
        server.add_roles(&["analytics", "shop"]);
        server
    }

    /// Waits until the agent tells its roles apart.
    pub fn await_split(&mut self, servers: &Servers) {
        Usage::await_row(&servers.cluster, "pg/postgres", &mut self.admin);
    }

    /// Makes roles that may do anything.
    pub fn add_roles(&mut self, names: &[impl AsRef<str>]) {
        for name in names {
            let quoted = name.as_ref().replace('"', "\"\"");
            self.admin.ask(&format!("create role \"{quoted}\" login superuser"));
        }
    }

    /// A role that calls over TCP.
    pub fn caller(role: &str) -> Caller {
        Caller { role: role.into(), ..Caller::of(Protocol::Postgresql, Self::PORT) }
    }

    /// A role that calls over the Unix socket.
    pub fn local_caller(&self, role: &str) -> Caller {
        Caller { socket: Some(self.socket.clone()), ..Self::caller(role) }
    }

    /// The file that holds a table.
    pub fn file_of(&mut self, table: &str) -> PathBuf {
        self.data.join(self.admin.ask(&format!("select pg_relation_filepath('{table}')")))
    }

    /// The process that serves a role's one connection.
    pub fn backend_of(&mut self, role: &str) -> Option<u32> {
        let query = format!("select pid from pg_stat_activity where usename = '{role}'");
        self.admin.ask(&query).parse().ok()
    }

    /// The CPU time of the backends and workers that have ended, as the postmaster has it. This
    /// waits until it has reaped all that are on their way out.
    pub fn ended_seconds(&mut self) -> f64 {
        let pid_file = read(self.data.join("postmaster.pid"));
        let pid = pid_file.lines().next().expect("a process ID");
        eventually("all that have ended are reaped", || {
            let children = read(format!("/proc/{pid}/task/{pid}/children"));
            let living = self.admin.ask("select count(*) from pg_stat_activity");
            children.split_whitespace().count().to_string() == living
        });
        let stat = read(format!("/proc/{pid}/stat"));
        let ticks: f64 = stat.split(' ').skip(15).take(2).flat_map(str::parse::<f64>).sum();
        ticks / rustix::param::clock_ticks_per_second() as f64
    }
}
