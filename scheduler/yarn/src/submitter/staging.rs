//! Getting a job's files to where the nodes can fetch them.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, ensure};
use clap::Args;

use crate::Session;
use crate::messages::File;
use crate::store::{Store, Url};

/// The files that a submitter names.
#[derive(Args, Clone, Default)]
pub struct LocalResources {
    /// Files for each container's folder: local ones or hdfs:// URLs, each with an optional #NAME
    #[arg(long, alias = "cacheFile", value_name = "FILE,...", value_delimiter = ',')]
    pub files: Vec<String>,
    /// Like --files, for one file; a streaming command can refer to it by its original path
    #[arg(long, value_name = "FILE")]
    pub file: Vec<String>,
    /// Like --files, for tar and zip archives, each unpacked into a folder of its name
    #[arg(long, alias = "cacheArchive", value_name = "FILE,...", value_delimiter = ',')]
    pub archives: Vec<String>,
}

impl LocalResources {
    /// Whether it names nothing.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.file.is_empty() && self.archives.is_empty()
    }

    /// Copies the local files into `scratch`, and checks that the others exist.
    pub fn stage(
        &self,
        session: &Session,
        store: &Store,
        scratch: &Url,
    ) -> anyhow::Result<BTreeMap<String, File>> {
        let plain = self.files.iter().chain(&self.file).map(|typed| (typed, false));
        let (mut files, mut sources) = (BTreeMap::new(), BTreeMap::new());
        for (typed, is_archive) in plain.chain(self.archives.iter().map(|typed| (typed, true))) {
            let (source, alias) = typed.rsplit_once('#').unwrap_or((typed, ""));
            let own_name = source.rsplit('/').next().unwrap_or_default();
            let name = if alias.is_empty() { own_name } else { alias };
            if let Some(earlier) = sources.insert(name, source) {
                ensure!(earlier == source, "both {earlier} and {source} would be called {name}");
                continue;
            }
            let url = if source.starts_with("hdfs://") {
                let url = session.resolve(source)?;
                let is_file = store.entry(&url)?.is_some_and(|entry| !entry.is_directory());
                ensure!(is_file, "there is no file {url}");
                url
            } else {
                let path = source.trim_start_matches("file://");
                let file = fs::File::open(path).with_context(|| format!("cannot read {path}"))?;
                ensure!(!file.metadata()?.is_dir(), "{path} is a folder; pack it for -archives");
                let url =
                    scratch.join(&format!("files/{}/{}", files.len(), own_name.replace(':', "_")));
                store.write(&url, file)?;
                url
            };
            files.insert(name.into(), File::at(url, is_archive));
        }
        Ok(files)
    }
}
