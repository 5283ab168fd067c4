//! Files by URL, in Tenantry's store or in any HDFS.

mod url;

use std::io::{self, Read};

use anyhow::{Context, ensure};
use globset::GlobBuilder;
use tenantry_hdfs::calls;
use tenantry_hdfs::client::{Layout, Reader, Writer};
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::{FileStatus, file_status};

pub use self::url::{Url, authority};

/// Hadoop's default.
pub const DEFAULT_UMASK: u32 = 0o022;
/// The most entries that a pattern or a walk may come to.
const MAX_ENTRIES: usize = 1_000_000;

/// Somebody who uses stores.
#[derive(Clone, Debug)]
pub struct Store {
    /// Their name.
    pub user: String,
    /// What their work is charged to, if not their name.
    pub workflow: Option<String>,
}

/// A file or a directory.
pub struct Entry {
    /// Where it is.
    pub url: Url,
    /// What the name node says of it, with a file's blocks.
    pub status: FileStatus,
}

impl Entry {
    /// Whether it is no file.
    pub fn is_directory(&self) -> bool {
        self.status.kind() == file_status::Kind::Directory
    }
}

impl Store {
    fn connect(&self, url: &Url) -> Connection {
        Connection::new(url.name_node(), calls::NAME_NODE, &self.user)
            .for_workflow(self.workflow.as_deref())
    }

    /// What is at `url`, if anything.
    pub fn entry(&self, url: &Url) -> anyhow::Result<Option<Entry>> {
        let status = self.connect(url).status(url.path())?;
        Ok(status.map(|status| Entry { url: url.clone(), status }))
    }

    /// What is in a directory, or a file by itself.
    pub fn list(&self, url: &Url) -> anyhow::Result<Vec<Entry>> {
        let entry = |status: FileStatus| {
            Ok(Entry { url: url.join(std::str::from_utf8(&status.name)?), status })
        };
        self.connect(url).list(url.path(), true)?.into_iter().map(entry).collect()
    }

    /// All that is below a directory and is `wanted`, or a file by itself, in the order of the paths.
    pub fn walk(&self, url: &Url, wanted: impl Fn(&Url) -> bool) -> anyhow::Result<Vec<Entry>> {
        let (mut found, mut pending) = (Vec::new(), vec![url.clone()]);
        while let Some(directory) = pending.pop() {
            for entry in self.list(&directory)?.into_iter().filter(|entry| wanted(&entry.url)) {
                pending.extend(entry.is_directory().then(|| entry.url.clone()));
                found.push(entry);
            }
            ensure!(found.len() <= MAX_ENTRIES, "{url} holds more than {MAX_ENTRIES} names");
        }
        found.sort_by(|a, b| a.url.cmp(&b.url));
        Ok(found)
    }

    /// All that matches a pattern with `*`, `?`, `[a-z]` and `{a,b}`. None of those spans a slash.
    pub fn glob(&self, pattern: &Url) -> anyhow::Result<Vec<Entry>> {
        let mut urls = vec![Url::new(pattern.name_node().into(), "/")];
        for part in pattern.path().split('/') {
            if !part.contains(['*', '?', '[', '{', '\\']) {
                urls.iter_mut().for_each(|url| *url = url.join(part));
                continue;
            }
            let glob = GlobBuilder::new(part).empty_alternates(true).build()?.compile_matcher();
            for directory in self.existing(std::mem::take(&mut urls))? {
                if directory.is_directory() {
                    let inside = self.list(&directory.url)?.into_iter().map(|entry| entry.url);
                    urls.extend(inside.filter(|url| glob.is_match(url.name())));
                }
                ensure!(urls.len() <= MAX_ENTRIES, "{pattern} matches over {MAX_ENTRIES} names");
            }
        }
        self.existing(urls)
    }

    fn existing(&self, urls: Vec<Url>) -> anyhow::Result<Vec<Entry>> {
        urls.iter().filter_map(|url| self.entry(url).transpose()).collect()
    }

    /// Opens a file to read it.
    pub fn open(&self, url: &Url) -> anyhow::Result<Reader> {
        Reader::open(&mut self.connect(url), url.path())
            .with_context(|| format!("cannot read {url}"))
    }

    /// Opens a new file.
    pub fn create(&self, url: &Url, layout: Layout) -> anyhow::Result<Writer> {
        Writer::create(self.connect(url), url.path(), layout)
            .with_context(|| format!("cannot write {url}"))
    }

    /// Writes a whole file, in place of any other.
    pub fn write(&self, url: &Url, mut contents: impl Read) -> anyhow::Result<()> {
        let mut file = self.create(url, Layout { overwrite: true, ..Layout::default() })?;
        let written = io::copy(&mut contents, &mut file).and_then(|_| Ok(file.close()?));
        written.with_context(|| format!("cannot write {url}"))
    }

    /// Makes a directory, and those above it. A default ACL counts in place of the `umask`.
    pub fn make_directory(&self, url: &Url, umask: u32) -> anyhow::Result<()> {
        self.make_directories(url, 0o777 & !umask, 0o777)
    }

    /// Likewise, for this user alone.
    pub fn make_private_directory(&self, url: &Url) -> anyhow::Result<()> {
        self.make_directories(url, 0o700, 0o700)
    }

    fn make_directories(&self, url: &Url, mode: u32, unmasked: u32) -> anyhow::Result<()> {
        let made = self.connect(url).mkdir(url.path(), mode, unmasked, true);
        made.with_context(|| format!("cannot make {url}"))
    }

    /// Renames within one store, in one step.
    pub fn rename(&self, from: &Url, to: &Url, overwrite: bool) -> anyhow::Result<()> {
        let renamed = self.connect(from).rename(from.path().into(), to.path().into(), overwrite);
        renamed.with_context(|| format!("cannot create {to}"))
    }

    /// Deletes whatever is at `url`, and all below it.
    pub fn delete(&self, url: &Url) -> anyhow::Result<()> {
        let deleted = self.connect(url).delete(url.path(), true);
        deleted.map(drop).with_context(|| format!("cannot delete {url}"))
    }
}
