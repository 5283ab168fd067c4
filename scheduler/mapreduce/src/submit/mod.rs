//! Submitting a job, and telling the user how it goes. Bad settings and paths are refused first.

mod options;
mod splits;

use std::io::Write;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use tenantry_service::DataDir;
use tenantry_yarn::messages::{File, MEMORY_LIMIT_EXCEEDED};
use tenantry_yarn::store::Url;
use tenantry_yarn::submitter::{Draft, SubmitOptions, follow, print_message};
use tenantry_yarn::{ApplicationId, Resources, Session};

pub use self::options::{Options, parse};
use self::splits::InputSplits;
use crate::Settings;
use crate::config::JobConfig;
use crate::protocol::{DESCRIPTION, Description, MASTER};
use crate::settings::{CMDENV_NAMES, REDUCES};
use crate::task::Define;

const PROGRAM: &str = ".tenantry-program";

/// What runs in a job's containers.
pub enum Program {
    /// The nodes' own `tenantry`, with the job of this name.
    Builtin(String),
    /// A copy of the submitter.
    This,
}

impl Options {
    pub fn run(&self, settings: Settings, program: Program, define: Define) -> Result<()> {
        let session = self
            .connect
            .clone()
            .open(DataDir::new(self.dir.clone()), self.token_file.as_deref())?;
        let (output, reader) = (session.resolve(&self.output)?, session.reader()?);
        let id = self.submit(&session, output.clone(), settings, program, define)?;
        writeln!(std::io::stdout(), "{}", id.job()).ok();
        if self.submit_options.detach {
            return Ok(());
        }
        self.say(&format!("Submitted application {id}"));
        self.say(&format!("Running job: {}", id.job()));
        let mut status = follow(&reader, id, |updates| self.say(updates))?;
        // A small job's tasks run in its master's container, so no master is left to say this.
        if let Some(why) = status
            .message
            .as_mut()
            .filter(|it| it.contains(MEMORY_LIMIT_EXCEEDED) && !it.contains("memory.mb"))
        {
            *why += "; raise mapreduce.map.memory.mb or mapreduce.reduce.memory.mb";
        }
        self.say(&status.counter_lines());
        status.outcome()?;
        self.say(&format!("Output directory: {output}"));
        Ok(())
    }

    fn submit(
        &self,
        session: &Session,
        output: Url,
        mut settings: Settings,
        program: Program,
        define: Define,
    ) -> Result<ApplicationId> {
        let (config, plan) = (JobConfig::of(&settings)?, define(&settings)?.plan);
        settings.set(REDUCES, config.reduces);
        let names = Vec::from_iter(self.cmdenv.iter().map(|(name, _)| name.as_str()));
        settings.set(CMDENV_NAMES, names.join(","));
        if let Some(other) = settings.get("fs.defaultFS") {
            let own = session.resolve("/")?;
            ensure!(
                session.resolve(other).is_ok_and(|url| url == own),
                "fs.defaultFS can only be {own}; write other stores' paths as URLs"
            );
        }
        let queue =
            self.submit_options.queue.as_deref().or(settings.get("mapreduce.job.queuename"));
        let submit_options =
            SubmitOptions { queue: queue.map(Into::into), ..self.submit_options.clone() };
        let words: Vec<String> = match &program {
            Program::Builtin(name) => vec!["tenantry".into(), "mapreduce".into(), name.clone()],
            Program::This => vec![format!("./{PROGRAM}")],
        };
        let command = words.iter().cloned().chain([MASTER.into()]).collect();
        let mut draft = Draft::new(
            session,
            &submit_options,
            "MAPREDUCE",
            settings.get("mapreduce.job.name").unwrap_or_default(),
            command,
        )?;
        let store = draft.store.clone();
        ensure!(
            store.entry(&output)?.is_none(),
            "the output directory {output} already exists; remove it, or name another"
        );
        let input = InputSplits::of(&self.input, session, &store, &plan, &settings)?;
        if plan.needs_sample {
            input.sample(&store, &plan, config.reduces, &mut settings)?;
        }

        let is_uber = config.may_be_uber && config.reduces <= 1 && input.is_small();
        let submission = &mut draft.submission;
        if is_uber {
            let [map, reduce] = [config.map.resources, config.reduce.resources];
            submission.resources = Resources {
                cores: map.cores.max(reduce.cores),
                memory_bytes: map.memory_bytes.max(reduce.memory_bytes),
            };
        }
        submission.max_attempts =
            settings.within("mapreduce.am.max-attempts", submission.max_attempts, 1..=100)?;
        submission.context.environment.extend(self.cmdenv.iter().cloned());
        submission.tags = settings.list("mapreduce.job.tags").map(str::to_lowercase).collect();

        let mut local_resources = self.local_resources.clone();
        local_resources.files.extend(cached(session, &settings, "mapreduce.job.cache.files")?);
        local_resources.archives.extend(cached(
            session,
            &settings,
            "mapreduce.job.cache.archives",
        )?);
        store.make_directory(&output.join(".."), config.umask)?;
        let scratch = draft.scratch_in(&output.join(".."))?;
        let mut files = local_resources.stage(session, &store, &scratch)?;
        let mut add_file = |name: &str| {
            let url = scratch.join(name);
            files.insert(name.into(), File::at(url.clone(), false));
            url
        };
        if let Program::This = program {
            store.write(&add_file(PROGRAM), std::fs::File::open("/proc/self/exe")?)?;
        }
        let description =
            Description { settings, program: words, output, scratch: scratch.clone(), is_uber };
        store.write(&add_file(DESCRIPTION), &*serde_json::to_vec(&description)?)?;
        store.write(&description.splits(), &*serde_json::to_vec(&input.splits)?)?;
        store.make_directory(&description.parts(), config.umask)?;
        draft.submission.context.files = files;
        draft.submit()
    }

    fn say(&self, message: &str) {
        match self.log4j {
            true => print_message(&format!(
                "{} INFO mapreduce.Job: {message}",
                humantime::format_rfc3339_seconds(SystemTime::now())
            )),
            false => print_message(message),
        }
    }
}

/// The files that a `setting` lists, as `-files` would name them. Here a plain path is one in the store.
fn cached(session: &Session, settings: &Settings, setting: &str) -> Result<Vec<String>> {
    let resolve = |typed: &str| match typed.starts_with("file:") {
        true => Ok(typed.trim_start_matches("file:").into()),
        false => session.resolve(typed).map(|url| url.to_string()),
    };
    settings.list(setting).map(resolve).collect()
}
