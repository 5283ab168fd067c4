//! `hadoop fs`. It expands patterns and prints what scripts parse; `tenantry fs` does the rest.

use anyhow::{Context, bail, ensure};
use clap::Parser;
use tenantry_model::Workflow;
use tenantry_yarn::Session;
use tenantry_yarn::store::{Entry, Store};

use crate::cluster::Cluster;
use crate::fs::{self, Fs};
use crate::output::{self, Failure};

/// All that the shell takes from the environment.
#[derive(Parser)]
struct Inherited {
    #[command(flatten)]
    connect: tenantry_yarn::ConnectOptions,
    #[arg(long, env = "TENANTRY_WORKFLOW", value_parser = Workflow::chosen)]
    workflow: Option<Workflow>,
}

#[derive(Parser)]
struct Native {
    #[command(flatten)]
    fs: Fs,
}

struct Shell<'a> {
    cluster: &'a Cluster,
    session: Session,
    store: Store,
    flags: &'a [String],
    ignores_missing: bool,
}

/// As in Hadoop, a message begins with the command's name.
pub fn run(words: &[String], cluster: &Cluster) -> anyhow::Result<()> {
    let (verb, rest) = words.split_first().context("name a command, such as -ls")?;
    let (flags, paths) = rest
        .split_at(rest.iter().take_while(|word| word.len() > 1 && word.starts_with('-')).count());
    let Inherited { connect, workflow } = Inherited::parse_from(["hadoop"]);
    let session = cluster.session(connect)?;
    let (verb, store) =
        (verb.trim_start_matches('-'), session.store(workflow.map(|name| name.to_string())));
    let ignores_missing = verb == "rm" && flags.iter().any(|flag| flag == "-f");
    let shell = Shell { cluster, session, store, flags, ignores_missing };
    shell.run(verb, paths).map_err(|why| {
        if why.is::<Failure>() {
            return why;
        }
        say!("{verb}: {why:#}");
        Failure::Quiet(1).into()
    })
}

impl Shell<'_> {
    fn run(&self, verb: &str, paths: &[String]) -> anyhow::Result<()> {
        let known: &[&str] = match verb {
            "ls" => &["-R", "-d", "-C"],
            "du" => &["-s"],
            "mkdir" => &["-p"],
            "rm" => &["-r", "-R", "-f", "-skipTrash"],
            "put" | "copyFromLocal" | "get" | "copyToLocal" => &["-f"],
            "test" => &["-e", "-d", "-f"],
            "cat" | "mv" | "touchz" => &[],
            _ => bail!("this command is not supported; see `tenantry fs --help`"),
        };
        if let Some(flag) = self.flags.iter().find(|flag| !known.contains(&flag.as_str())) {
            bail!("{flag} is not supported");
        }
        let home = [".".to_owned()];
        let paths = if paths.is_empty() && matches!(verb, "ls" | "du") { &home } else { paths };
        let (last, others) = paths.split_last().context("name a path")?;
        let urls = |paths| {
            anyhow::Ok(
                self.matches(paths)?.into_iter().map(|it| it.url.to_string()).collect::<Vec<_>>(),
            )
        };
        match verb {
            "ls" => self.matches(paths)?.into_iter().try_for_each(|entry| self.list(entry)),
            "du" => self.matches(paths)?.into_iter().try_for_each(|entry| self.du(entry)),
            "cat" => self.native("cat", urls(paths)?),
            "mkdir" => self.native("mkdir", paths.into()),
            "put" | "copyFromLocal" => self.native("put", paths.into()),
            "get" | "copyToLocal" => {
                self.native("get", [urls(others)?, vec![last.clone()]].concat())
            }
            "mv" => self.native("mv", [urls(others)?, vec![last.clone()]].concat()),
            "rm" => Some(urls(paths)?)
                .filter(|urls| !urls.is_empty())
                .map_or(Ok(()), |urls| self.native("rm", urls)),
            "touchz" => paths.iter().try_for_each(|path| self.touch(path)),
            _ => {
                let is_of_kind =
                    |it: &Entry| !self.has(if it.is_directory() { "-f" } else { "-d" });
                let found = self.store.glob(&self.session.resolve(last)?)?;
                if found.iter().any(is_of_kind) { Ok(()) } else { Err(Failure::Quiet(1).into()) }
            }
        }
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|given| given == flag)
    }

    fn matches(&self, patterns: &[String]) -> anyhow::Result<Vec<Entry>> {
        let mut all = Vec::new();
        for typed in patterns {
            let found = self.store.glob(&self.session.resolve(typed)?)?;
            ensure!(
                !found.is_empty() || self.ignores_missing,
                "`{typed}': No such file or directory"
            );
            all.extend(found);
        }
        Ok(all)
    }

    fn native(&self, verb: &str, operands: Vec<String>) -> anyhow::Result<()> {
        let store = operands
            .iter()
            .filter(|it| it.starts_with("hdfs://"))
            .find_map(|it| self.session.resolve(it).ok());
        let mut words = vec!["hadoop fs".to_owned(), verb.into()];
        words.extend(store.map(|url| format!("--name-node={}", url.name_node())));

        words.extend(self.flags.iter().filter(|flag| *flag != "-skipTrash").cloned());
        Native::parse_from(words.into_iter().chain(["--".into()]).chain(operands))
            .fs
            .run(self.cluster)
    }

    fn list(&self, top: Entry) -> anyhow::Result<()> {
        let entries = match (self.has("-d") || !top.is_directory(), self.has("-R")) {
            (true, _) => vec![top],
            (false, true) => self.store.walk(&top.url, |_| true)?,
            (false, false) => {
                let entries = self.store.list(&top.url)?;
                if !entries.is_empty() && !self.has("-C") {
                    print_line!("Found {} items", entries.len())?;
                }
                entries
            }
        };
        for entry in entries {
            let (status, time) = (&entry.status, fs::modified(&entry.status));
            let replicas =
                if entry.is_directory() { "-".into() } else { status.replication().to_string() };
            let columns = format!(
                "{} {replicas:>3} {} {} {:>10} {} {} ",
                fs::mode_letters(status),
                status.owner,
                status.group,
                status.length,
                &time[..10],
                &time[11..16]
            );
            output::print(output::printable(&format!(
                "{}{}",
                if self.has("-C") { "" } else { &columns },
                entry.url.path()
            )))?;
        }
        Ok(())
    }

    fn du(&self, top: Entry) -> anyhow::Result<()> {
        for Entry { url, .. } in
            if self.has("-s") { vec![top] } else { self.store.list(&top.url)? }
        {
            let all = self.store.walk(&url, |_| true)?.into_iter().map(|entry| entry.status);
            let (length, space) = all.fold((0, 0), |sum, it| {
                (sum.0 + it.length, sum.1 + it.length * u64::from(it.replication()))
            });
            output::print(output::printable(&format!("{length}  {space}  {}", url.path())))?;
        }
        Ok(())
    }

    fn touch(&self, typed: &str) -> anyhow::Result<()> {
        let url = self.session.resolve(typed)?;
        ensure!(
            self.store.entry(&url)?.is_none_or(|it| it.status.length == 0),
            "`{typed}': Not a zero-length file"
        );
        self.store.write(&url, std::io::empty())
    }
}
