//! The demo's first scene: one role of an unmodified PostgreSQL slows another down, and is limited.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tenantry_model::show_time;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::Demo;
use crate::output::print;

const PROGRAMS: [&str; 4] = ["initdb", "pgbench", "postgres", "psql"];
/// Debian keeps each version's programs below this, and not on PATH.
const DEBIAN_VERSIONS: &str = "/usr/lib/postgresql";
/// PostgreSQL will not run as root, and a real user may have no access to its programs or to the
/// demo's folder. This way it seems not to be root, and its shared memory ends with it.
const UNSHARE: [&str; 3] = ["unshare", "--ipc", "--map-user=65534"];
/// It trusts every caller, so its only socket is in its data folder, which only root can enter.
const SETTINGS: &str =
    "listen_addresses = ''\nunix_socket_directories = '.'\nfsync = off\njit = off
dynamic_shared_memory_type = mmap\n";
const START_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

impl Demo {
    pub(super) async fn run_postgresql_scene(&mut self) -> anyhow::Result<()> {
        let Some(programs) = find_programs() else {
            return print(
                "PostgreSQL is not installed, so the scene with its roles is left out.\n",
            );
        };
        let database = Database { programs, folder: self.data.path().join("pg") };
        database.create().await?;
        self.postgresql = Some(database.start(self.tenantry()?)?);
        database.add_roles().await?;

        print(
            "1. An unmodified PostgreSQL runs as the workflow `pg`. Its role `shop` sends short queries.",
        )?;
        let alone = database.shop_latency(2).await?;
        print_line!("   Alone, they take {} on average.\n", show_time(alone))?;

        print("2. The role `analytics` starts to run reports, on eight connections.")?;
        let mut reports = database.pgbench("analytics", 200_000, "--client=8 --time=120")?;
        let mut reports = reports.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let contended = database.shop_latency(4).await?;
        print_line!("   Now shop's queries take {}. Who is to blame?", show_time(contended))?;
        self.show_and_run("usage -w pg").await?;
        self.show_and_run("explain pg/shop --since 3s").await?;

        print("3. A limit holds that one role back. None of its queries fails.")?;
        self.show_and_run("limit set pg/analytics --cpu 0.3").await?;
        sleep(Duration::from_secs(2)).await;
        let limited = database.shop_latency(4).await?;
        ensure!(reports.try_wait()?.is_none(), "the reports have stopped");
        print_line!("   Now shop's queries take {}, and the reports go on.\n", show_time(limited))?;
        ensure!(
            limited < contended,
            "the limit has not helped; `tenantry doctor` shows what this host can enforce"
        );

        self.output("limit clear pg/analytics").await?;
        reports.kill().await?;
        self.stop_postgresql().await;
        Ok(())
    }

    pub(super) async fn stop_postgresql(&mut self) {
        let Some(mut server) = self.postgresql.take() else { return };
        if let Some(group) = server.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            // A fast shutdown, which does not wait for clients.
            kill_process_group(group, Signal::INT).ok();
        }
        timeout(STOP_TIMEOUT, server.wait()).await.ok();
    }
}

/// The first folder on PATH that has all of them, or else that of Debian's newest version.
fn find_programs() -> Option<PathBuf> {
    let has_all = |folder: &PathBuf| PROGRAMS.iter().all(|name| folder.join(name).is_file());
    let debian = || {
        let versions = fs::read_dir(DEBIAN_VERSIONS).ok()?.flatten();
        versions.map(|version| version.path().join("bin")).filter(has_all).max()
    };
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .find(has_all)
        .or_else(debian)
}

struct Database {
    programs: PathBuf,
    folder: PathBuf,
}

impl Database {
    async fn create(&self) -> anyhow::Result<()> {
        let mut initdb = command(UNSHARE[0]);
        initdb.args(&UNSHARE[1..]).arg(self.programs.join("initdb"));
        initdb.args(["--no-sync", "--no-locale", "--auth=trust", "--username=postgres"]);
        output(initdb.arg(&self.folder)).await?;
        Ok(fs::write(self.folder.join("postgresql.conf"), SETTINGS)?)
    }

    fn start(&self, mut tenantry: Command) -> anyhow::Result<Child> {
        tenantry.args(["run", "-w", "pg", "--"]).args(UNSHARE).arg(self.programs.join("postgres"));
        tenantry.arg("-D").arg(&self.folder).env_remove("PGPORT");
        Ok(tenantry.stdin(Stdio::null()).stderr(File::create(self.log())?).spawn()?)
    }

    /// Waits until the server is ready for that.
    async fn add_roles(&self) -> anyhow::Result<()> {
        let began = Instant::now();
        let mut psql = self.client("psql", "postgres");
        psql.args(["--no-psqlrc", "--command=create user shop; create user analytics"]);
        while let Err(error) = output(&mut psql).await {
            let log = fs::read_to_string(self.log())?;
            ensure!(began.elapsed() < START_TIMEOUT, "PostgreSQL does not start: {error}\n{log}");
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// The mean over the next seconds, as pgbench measures it.
    async fn shop_latency(&self, seconds: u32) -> anyhow::Result<f64> {
        let flags = format!("--client=4 --rate=30 --time={seconds}");
        let report = output(&mut self.pgbench("shop", 20_000, &flags)?).await?;
        let milliseconds = report.lines().find_map(|line| {
            line.strip_prefix("latency average = ")?.strip_suffix(" ms")?.parse::<f64>().ok()
        });
        Ok(milliseconds.with_context(|| format!("pgbench has given no latency: {report}"))? / 1e3)
    }

    /// A role's load: each query counts so many `rows`.
    fn pgbench(&self, role: &str, rows: u32, flags: &str) -> anyhow::Result<Command> {
        let script = self.folder.with_file_name(format!("{role}.sql"));
        fs::write(&script, format!("select count(*) from (select generate_series(1, {rows})) s"))?;
        let mut pgbench = self.client("pgbench", role);
        pgbench.args(flags.split(' ')).args(["--no-vacuum", "--file"]).arg(script);
        Ok(pgbench)
    }

    fn client(&self, program: &str, role: &str) -> Command {
        let mut client = command(self.programs.join(program));
        client.env("PGHOST", &self.folder).env("PGUSER", role).env("PGDATABASE", "postgres");
        client
    }

    fn log(&self) -> PathBuf {
        self.folder.with_extension("log")
    }
}

/// It gets none of the user's variables, some of which could point it at a real server.
fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.current_dir("/").stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    command
}

async fn output(command: &mut Command) -> anyhow::Result<String> {
    let name = Path::new(command.as_std().get_program()).display().to_string();
    let output = command.output().await.with_context(|| format!("cannot start {name}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} has failed: {}", stderr.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
