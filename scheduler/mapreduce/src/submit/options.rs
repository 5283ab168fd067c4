//! The options of every MapReduce job, as Hadoop spells them.

use std::path::PathBuf;

use clap::{Args, Parser};
use tenantry_service::DataDir;
use tenantry_yarn::ConnectOptions;
use tenantry_yarn::submitter::{LocalResources, SubmitOptions, assignment};

use crate::Settings;
use crate::settings::REDUCES;

#[derive(Args)]
pub struct Options {
    /// Files, directories or patterns in the store; may be given again
    #[arg(long, value_name = "PATH,...", num_args = 1..)]
    pub(super) input: Vec<String>,
    /// A directory in the store that does not exist yet
    #[arg(long, value_name = "PATH")]
    pub(super) output: String,
    /// How many reducers [default: 1]
    #[arg(long = "numReduceTasks", value_name = "COUNT")]
    reduces: Option<u32>,
    /// A job setting, such as mapreduce.job.reduces=4
    #[arg(short = 'D', alias = "jobconf", value_name = "NAME=VALUE", value_parser = assignment)]
    define: Vec<(String, String)>,
    /// An environment variable for the containers
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub(super) cmdenv: Vec<(String, String)>,
    #[command(flatten)]
    pub(super) local_resources: LocalResources,
    #[command(flatten)]
    pub(super) submit_options: SubmitOptions,
    /// Write messages as Hadoop logs them
    #[arg(long, hide = true)]
    pub(super) log4j: bool,
    #[arg(long, hide = true)]
    verbose: bool,
    #[command(flatten)]
    pub(super) connect: ConnectOptions,
    /// The data folder
    #[arg(long, env = "TENANTRY_DIR", value_name = "DIR", default_value = DataDir::DEFAULT, help_heading = "Finding the cluster")]
    pub(super) dir: PathBuf,
    /// A file with the resource manager's token [default: `token` in --dir]
    #[arg(
        long,
        env = "TENANTRY_TOKEN_FILE",
        value_name = "FILE",
        help_heading = "Finding the cluster"
    )]
    pub(super) token_file: Option<PathBuf>,
}

impl Options {
    /// A command whose program is given with -file, with that program's name in a container.
    pub fn relocate(&self, command: &str) -> String {
        let program = command.split_whitespace().next().unwrap_or_default();
        let name = program.rsplit('/').next().unwrap_or_default();
        let is_shipped = self.local_resources.file.iter().any(|file| file == program);
        command.replacen(program, if is_shipped { name } else { program }, 1)
    }

    pub fn settings(&self, name: &str) -> Settings {
        let mut settings = Settings::default();
        settings.set("mapreduce.job.name", name);
        self.define.iter().for_each(|(name, value)| settings.set(name, value));
        self.reduces.into_iter().for_each(|reduces| settings.set(REDUCES, reduces));
        settings
    }
}

/// Reads a command line on which long options may have one dash. Exits on bad usage.
pub fn parse<T: Parser>(words: Vec<String>) -> T {
    let widen = |word: String| {
        let name =
            word.strip_prefix('-').filter(|name| name.len() > 1 && !name.starts_with(['w', 'D']));
        if name.is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphabetic())) {
            format!("-{word}")
        } else {
            word
        }
    };
    let command = T::command().mut_arg("file", |file| file.num_args(1..));
    T::from_arg_matches(&command.get_matches_from(words.into_iter().map(widen)))
        .unwrap_or_else(|why| why.exit())
}

/// Splits a list at the commas that are not inside a pattern's braces.
pub(super) fn paths(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    })
}
