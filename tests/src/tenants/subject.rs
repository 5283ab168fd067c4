//! The servers whose tenants are told apart, each with a heavy tenant and a light one.

use super::{Caller, Postgresql, PostgresqlSpec, Protocol, Usage};
use crate::scenarios::nginx_temp_paths;
use crate::{NOBODY, Run, Servers, eventually, write};

/// Servers share one CPU, so that tenants compete on a machine of any size.
const PINNED: &str = "taskset -c 0";

/// A server, or a hop and the server behind it. All but the first are split by client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `pg`, by role. The heavy role calls over both TCP and the Unix socket.
    Postgresql,
    /// `mariadb`, with a thread for each connection.
    Mariadb,
    /// `redis`, an event loop.
    Redis,
    /// `web`, an event loop that compresses files.
    Nginx,
    /// `web` passes requests to `app`, which is another nginx.
    Proxy {
        /// Whether callers take turns on its connections to `app`, or each request has a new one.
        keeps_alive: bool,
    },
    /// `pooler` passes transactions to `pg`, as one role over two connections.
    Pgbouncer,
}

impl Kind {
    /// Whether each caller has a process or a thread to itself.
    pub(super) fn has_own_tasks(self) -> bool {
        matches!(self, Self::Postgresql | Self::Mariadb)
    }
}

/// One that is running.
pub struct Subject {
    pub(super) kind: Kind,
    /// The workflow that callers reach first, and the one that does the work, if that is another.
    pub(super) workflows: &'static [&'static str],
    /// A caller that is neither of the two tenants.
    pub admin: Caller,
    /// The connections of the heavy tenant.
    pub heavy: Vec<Caller>,
    /// One of the light tenant.
    pub light: Caller,
    /// The rows of those two.
    pub rows: [String; 2],
}

impl Subject {
    /// Starts it and has it split.
    pub fn start(servers: &mut Servers, kind: Kind) -> Self {
        let subject = Self::unsplit(servers, kind);
        let mut row = "pg/postgres".to_owned();
        if kind != Kind::Postgresql {
            for workflow in subject.workflows {
                servers.cluster.tenantry(&format!("split {workflow} --by client")).ok();
            }
            row = format!("{}/127.0.0.1", subject.workflows[0]);
        }
        Usage::await_row(&servers.cluster, &row, &mut subject.admin.connect(&servers.network));
        subject
    }

    /// Only starts it.
    pub fn unsplit(servers: &mut Servers, kind: Kind) -> Self {
        let pinned = PostgresqlSpec { launcher: PINNED, ..PostgresqlSpec::default() };
        let (workflows, admin): (&[&str], _) = match kind {
            Kind::Postgresql => return Self::by_role(&Postgresql::start(servers, pinned)),
            Kind::Mariadb => (&["mariadb"], mariadb(servers)),
            Kind::Redis => (&["redis"], redis(servers)),
            Kind::Nginx => (&["web"], compressor(servers, "web")),
            Kind::Proxy { keeps_alive } => (&["web", "app"], proxy(servers, keeps_alive)),
            Kind::Pgbouncer => {
                Postgresql::start(servers, pinned);
                (&["pooler", "pg"], pgbouncer(servers))
            }
        };
        eventually("it is ready", || admin.try_connect(&servers.network).is_ok());
        let rows = [2, 3].map(|host| format!("{}/127.0.0.{host}", workflows[0]));
        Self { kind, workflows, heavy: vec![admin.at(2); 3], light: admin.at(3), admin, rows }
    }

    fn by_role(server: &Postgresql) -> Self {
        let [admin, heavy, light] = ["postgres", "analytics", "shop"].map(Postgresql::caller);
        let heavy = vec![heavy.clone(), heavy, server.local_caller("analytics")];
        let rows = ["pg/analytics".into(), "pg/shop".into()];
        Self { kind: Kind::Postgresql, workflows: &["pg"], admin, heavy, light, rows }
    }
}

fn redis(servers: &mut Servers) -> Caller {
    let flags = "--bind 127.0.0.1 --save '' --protected-mode no --maxclients 11000";
    servers.start("redis", 6379, &format!("{PINNED} redis-server {flags}"));
    Caller::of(Protocol::Redis, 6379)
}

/// Without grant tables, it needs nothing in its data folder.
fn mariadb(servers: &mut Servers) -> Caller {
    servers.sh("mkdir mariadb").ok();
    let flags = "--no-defaults --user=root --datadir=\"$PWD/mariadb\" --tmpdir=\"$PWD/mariadb\" \
                 --socket=\"$PWD/mariadb.sock\" --bind-address=127.0.0.1 --skip-name-resolve \
                 --skip-grant-tables --innodb-log-file-size=4M --innodb-buffer-pool-size=16M \
                 --innodb-flush-log-at-trx-commit=0 --innodb-use-native-aio=0";
    servers.start("mariadb", 3306, &format!("{PINNED} mariadbd {flags} 2> mariadb.log"));
    Caller::of(Protocol::Mysql, 3306)
}

fn pgbouncer(servers: &mut Servers) -> Caller {
    let config = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=shop\n[pgbouncer]\n\
         listen_addr = 127.0.0.1\nlisten_port = 6432\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = transaction\ndefault_pool_size = 2\n",
        Postgresql::PORT
    );
    write(servers.cluster.dir().join("pgbouncer.ini"), config);
    let command = format!("unshare --map-user={NOBODY} pgbouncer pgbouncer.ini 2> pgbouncer.log");
    servers.start("pooler", 6432, &command);
    Caller::of(Protocol::Postgresql, 6432)
}

/// Its files shrink to a few packets, so a reply costs little beside the compression.
fn compressor(servers: &mut Servers, workflow: &str) -> Caller {
    for units in [1, 2, 4, 8] {
        write(servers.cluster.dir().join(format!("{units}.txt")), vec![b'a'; units << 19]);
    }
    let site =
        "server { listen 127.0.0.1:8000; root .; gzip on; gzip_types *; gzip_comp_level 6; }";
    nginx(servers, workflow, 8000, PINNED, site)
}

fn proxy(servers: &mut Servers, keeps_alive: bool) -> Caller {
    let app = compressor(servers, "app").port;
    let (pool, header) = match keeps_alive {
        true => ("keepalive 8; keepalive_requests 100000000;", "''"),
        false => ("", "close"),
    };
    let site = format!(
        "upstream app {{ server 127.0.0.1:{app}; {pool} }}
         server {{
             listen 127.0.0.1:8001; proxy_http_version 1.1; proxy_set_header Connection {header};
             location / {{ proxy_pass http://app; }}
         }}"
    );
    nginx(servers, "web", 8001, "", &site)
}

fn nginx(servers: &mut Servers, workflow: &str, port: u16, launcher: &str, site: &str) -> Caller {
    let config = format!(
        "daemon off; user root; pid {workflow}.pid; events {{}}
         http {{ access_log off; keepalive_requests 100000000; {} {site} }}",
        nginx_temp_paths()
    );
    write(servers.cluster.dir().join(format!("{workflow}.conf")), config);
    let command = format!("{launcher} nginx -e stderr -p \"$PWD\" -c {workflow}.conf");
    servers.start(workflow, port, &command);
    Caller::of(Protocol::Http, port)
}
