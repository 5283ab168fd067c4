//! `tenantry hadoop`: as much of Hadoop's own command as scripts and mrjob use.

mod shell;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Subcommand;
use tenantry_mapreduce::builtin;
use tenantry_service::write_atomically;

use crate::cluster::Cluster;
use crate::job::HadoopArgs;

/// The release whose behaviour is followed. Tools choose their options by it.
const HADOOP_VERSION: &str = "3.5.0";
const STREAMING_JAR: &str = "share/hadoop/tools/lib/hadoop-streaming.jar";
const MARK: &str = "# Written by `tenantry hadoop install`.";

#[derive(Subcommand)]
pub enum Hadoop {
    /// Create a folder to use as HADOOP_HOME, whose bin/hadoop runs this command
    Install {
        /// The folder
        home: PathBuf,
    },
    /// Print the Hadoop version that is emulated
    Version,
    /// Run a file command: -cat, -du, -get, -ls, -mkdir, -mv, -put, -rm, -test or -touchz
    #[command(disable_help_flag = true)]
    Fs(HadoopArgs),
    /// Run a streaming job, if the first argument is a jar with `streaming` in its name
    #[command(disable_help_flag = true)]
    Jar(HadoopArgs),
}

impl Hadoop {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        match self {
            Self::Install { home } => install(&home, cluster),
            Self::Version => print_line!(
                "Hadoop {HADOOP_VERSION}\nas imitated by Tenantry {}",
                env!("CARGO_PKG_VERSION")
            ),
            Self::Fs(HadoopArgs { words }) => shell::run(&words, cluster),
            Self::Jar(mut jar) => {
                let file = jar.words.first_mut().context("name the streaming jar")?;
                ensure!(
                    file.rsplit('/').next().is_some_and(|name| name.contains("streaming")),
                    "this runs only Hadoop Streaming; run a job in Java with Hadoop's own `hadoop`, and \
                     HADOOP_CONF_DIR={}",
                    cluster.data().hadoop_conf().display()
                );
                // The jar is not needed. This flag takes its place, since tools parse Hadoop's log lines.
                *file = "--log4j".into();
                builtin::streaming(jar.of("hadoop jar hadoop-streaming.jar", cluster))
            }
        }
    }
}

fn install(home: &Path, cluster: &Cluster) -> anyhow::Result<()> {
    let (program, jar) = (home.join("bin/hadoop"), home.join(STREAMING_JAR));
    let is_ours =
        !program.exists() || fs::read_to_string(&program).is_ok_and(|text| text.contains(MARK));
    ensure!(is_ours, "{} is another program; choose a new folder", program.display());
    for folder in [&program, &jar].into_iter().filter_map(|file| file.parent()) {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let quoted = |path: PathBuf| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let (dir, myself) =
        (quoted(std::path::absolute(cluster.data().path())?), quoted(std::env::current_exe()?));
    let script = format!(
        "#!/bin/sh\n{MARK}\n[ -n \"$TENANTRY_DIR\" ] || export TENANTRY_DIR={dir}\nexec {myself} hadoop \"$@\"\n"
    );
    write_atomically(&program, script.as_bytes(), 0o755)?;
    // Tools only look for its name.
    fs::File::options()
        .append(true)
        .create(true)
        .open(&jar)
        .with_context(|| format!("cannot make {}", jar.display()))?;
    say!("To use it: export HADOOP_HOME={}", quoted(std::path::absolute(home)?));
    Ok(())
}
