//! Hadoop's and Spark's own commands for submitting to YARN.
//!
//! Containers use the submitter's jars, so these are copies that every user can read.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::clients::sources;
use crate::{Run, Up, clients, scratch, sh, words};

/// An installation, and the `HADOOP_CONF_DIR` that it uses.
pub struct JavaClients {
    home: TempDir,
    conf: PathBuf,
    launcher: String,
}

impl JavaClients {
    /// With the configuration that `up` has written.
    pub fn of(up: &Up) -> Self {
        Self::install(&up.dir().join("hadoop-conf"), "")
    }

    /// The `launcher` goes before each command, to run it in a namespace or the like.
    pub fn install(conf: &Path, launcher: &str) -> Self {
        let clients = Self { home: scratch(), conf: conf.into(), launcher: launcher.into() };
        clients.copy(r#""$0"/jars "$0"/classes"#);
        clients
    }

    /// Adds Spark, and the scripts for it.
    pub fn with_spark(self) -> Self {
        self.copy(r#""$0"/venv/lib/*/site-packages/pyspark "$1"/spark_*.py"#);
        self
    }

    fn copy(&self, files: &str) {
        let script = format!("cp -r {files} .; chmod -R a+rX .");
        sh(script).args([clients(), sources()]).current_dir(self.folder()).ok();
    }

    /// Where commands run.
    pub fn folder(&self) -> &Path {
        self.home.path()
    }

    /// A class and its arguments, with the class path that Hadoop's scripts would give it.
    pub fn class(&self, arguments: &str) -> Command {
        let (conf, home) = (self.conf.display(), self.folder().display());
        let mut command = self.command("java -XX:-UsePerfData");
        command.arg(format!("-Djava.io.tmpdir={home}"));
        command.args(["-cp", &format!("{conf}:{home}/classes:{home}/jars/*")]);
        command.args(arguments.split_whitespace());
        command
    }

    /// `hadoop jar` of Hadoop's examples.
    pub fn example(&self, arguments: &str) -> Command {
        let jar = "jars/hadoop-mapreduce-examples-3.4.2.jar";
        self.class(&format!("org.apache.hadoop.util.RunJar {jar} {arguments}"))
    }

    /// The `yarn` command.
    pub fn yarn(&self, arguments: &str) -> Command {
        let (class, arguments) = match arguments.split_once(' ').expect("a subcommand") {
            ("node", rest) => ("NodeCLI", rest),
            ("queue", rest) => ("QueueCLI", rest),
            _ => ("ApplicationCLI", arguments),
        };
        self.class(&format!("org.apache.hadoop.yarn.client.cli.{class} {arguments}"))
    }

    /// `spark-submit --master yarn`.
    pub fn spark_submit(&self, arguments: &str) -> Command {
        let mut command =
            self.command(&format!("pyspark/bin/spark-submit --master yarn {arguments}"));
        command.env("SPARK_HOME", self.folder().join("pyspark")).env("TMPDIR", self.folder());
        match self.conf.join("spark-env.sh").exists() {
            true => command.env("SPARK_CONF_DIR", &self.conf),
            false => command.env("SPARK_LOCAL_IP", "127.0.0.1"),
        };
        // Not the Python on the PATH, which may be in somebody's home.
        command.env("PYSPARK_PYTHON", "/usr/bin/python3");
        command
    }

    /// The flag by which Spark's containers read its jars in place.
    pub fn local_spark_jars(&self) -> String {
        format!("--conf spark.yarn.jars=local:{}/pyspark/jars/*", self.folder().display())
    }

    fn command(&self, line: &str) -> Command {
        let mut command = words("env", &format!("{} {line}", self.launcher));
        command.env("HADOOP_CONF_DIR", &self.conf).current_dir(self.folder());
        command
    }
}
