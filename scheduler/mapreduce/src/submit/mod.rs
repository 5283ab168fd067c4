//! Submitting a job, and telling the user how it goes. All that can be refused early is.

mod options;
mod survey;

use std::io::Write;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use tenantry_service::DataDir;
use tenantry_yarn::messages::{File, OVER_ITS_MEMORY};
use tenantry_yarn::store::Url;
use tenantry_yarn::submitter::{Draft, Terms, follow, tell};
use tenantry_yarn::{ApplicationId, Resources, Session};

pub use self::options::{Options, parse};
use self::survey::Survey;
use crate::Settings;
use crate::definition::Define;
use crate::protocol::{DESCRIPTION, Description, MASTER};
use crate::settings::{CMDENV_NAMES, REDUCES, Tuning};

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
        let session =
            self.access.clone().open(DataDir::new(self.dir.clone()), self.token_file.as_deref())?;
        let (output, watcher) = (session.resolve(&self.output)?, session.reader()?);
        let id = self.submit(&session, output.clone(), settings, program, define)?;
        writeln!(std::io::stdout(), "{}", id.job()).ok();
        if self.terms.detach {
            return Ok(());
        }
        self.say(&format!("Submitted application {id}"));
        self.say(&format!("Running job: {}", id.job()));
        let mut status = follow(&watcher, id, |news| self.say(news))?;
        // A small job's tasks run in its master's container, so no master is left to say this.
        if let Some(why) = status
            .message
            .as_mut()
            .filter(|it| it.contains(OVER_ITS_MEMORY) && !it.contains("memory.mb"))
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
        let (tuning, plan) = (Tuning::of(&settings)?, define(&settings)?.plan);
        settings.set(REDUCES, tuning.reduces);
        let names = Vec::from_iter(self.cmdenv.iter().map(|(name, _)| name.as_str()));
        settings.set(CMDENV_NAMES, names.join(","));
        if let Some(other) = settings.get("fs.defaultFS") {
            let own = session.resolve("/")?;
            ensure!(
                session.resolve(other).is_ok_and(|url| url == own),
                "fs.defaultFS can only be {own}; write other stores' paths as URLs"
            );
        }
        let queue = self.terms.queue.as_deref().or(settings.get("mapreduce.job.queuename"));
        let terms = Terms { queue: queue.map(Into::into), ..self.terms.clone() };
        let words: Vec<String> = match &program {
            Program::Builtin(name) => vec!["tenantry".into(), "mapreduce".into(), name.clone()],
            Program::This => vec![format!("./{PROGRAM}")],
        };
        let command = words.iter().cloned().chain([MASTER.into()]).collect();
        let mut draft = Draft::new(
            session,
            &terms,
            "MAPREDUCE",
            settings.get("mapreduce.job.name").unwrap_or_default(),
            command,
        )?;
        let store = draft.store.clone();
        ensure!(
            store.entry(&output)?.is_none(),
            "the output directory {output} already exists; remove it, or name another"
        );
        let survey = Survey::of(&self.input, session, &store, &plan, &settings)?;
        if plan.needs_sample {
            survey.sample(&store, &plan, tuning.reduces, &mut settings)?;
        }

        let is_uber = tuning.may_be_uber && tuning.reduces <= 1 && survey.is_small();
        let submission = &mut draft.submission;
        if is_uber {
            let [map, reduce] = [tuning.map.resources, tuning.reduce.resources];
            submission.resources = Resources {
                cores: map.cores.max(reduce.cores),
                memory_bytes: map.memory_bytes.max(reduce.memory_bytes),
            };
        }
        submission.max_attempts =
            settings.within("mapreduce.am.max-attempts", submission.max_attempts, 1..=100)?;
        submission.setting.environment.extend(self.cmdenv.iter().cloned());
        submission.tags = settings.list("mapreduce.job.tags").map(str::to_lowercase).collect();

        let mut cargo = self.cargo.clone();
        cargo.files.extend(cached(session, &settings, "mapreduce.job.cache.files")?);
        cargo.archives.extend(cached(session, &settings, "mapreduce.job.cache.archives")?);
        store.make_directory(&output.join(".."), tuning.umask)?;
        let scratch = draft.scratch_in(&output.join(".."))?;
        let mut files = cargo.stage(session, &store, &scratch)?;
        let mut bring = |name: &str| {
            let url = scratch.join(name);
            files.insert(name.into(), File { url: url.clone(), is_archive: false });
            url
        };
        if let Program::This = program {
            store.write(&bring(PROGRAM), std::fs::File::open("/proc/self/exe")?)?;
        }
        let description =
            Description { settings, program: words, output, scratch: scratch.clone(), is_uber };
        store.write(&bring(DESCRIPTION), &*serde_json::to_vec(&description)?)?;
        store.write(&description.splits(), &*serde_json::to_vec(&survey.splits)?)?;
        store.make_directory(&description.parts(), tuning.umask)?;
        draft.submission.setting.files = files;
        draft.submit()
    }

    fn say(&self, message: &str) {
        match self.log4j {
            true => tell(&format!(
                "{} INFO mapreduce.Job: {message}",
                humantime::format_rfc3339_seconds(SystemTime::now())
            )),
            false => tell(message),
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
