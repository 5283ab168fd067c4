//! Making a container's folder: fetching its files, unpacking its archives, and linking to them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tenantry_yarn::hadoop::token_file_with;
use tenantry_yarn::messages::{self, Launch, host_of};
use tenantry_yarn::store::{Store, Url};

use crate::Node;
use crate::applications::Application;
use crate::file_cache::Key;
use crate::process::{POLL_INTERVAL, Runner};
use crate::runtime_dirs::{make_folder, remove_tree};

/// In the folder of a YARN container.
pub const TOKEN_FILE: &str = "container_tokens";

const MAX_FILES_PER_APPLICATION: usize = 65_536;
/// What MapReduce unpacks of a job's jar, unless it is told otherwise. With another pattern, all is unpacked.
const JOB_JAR_PATTERN: &str = "(?:classes/|lib/).*";
/// Most jars have neither folder, for which unzip warns and exits with 11.
const UNZIP_JOB_JAR: &str = r#"said=$(unzip -qo "$0" 'classes/*' 'lib/*' 2>&1) || [ $? = 11 ] ||
    { echo "$said" >&2; exit 1; }"#;

/// An application's files that are whole, by name. Its containers may give one name to several.
#[derive(Default)]
pub struct Fetched {
    by_name: BTreeMap<String, Vec<messages::File>>,
    count: usize,
}

pub struct Localizer<'a, 'b> {
    pub node: &'a Node,
    pub app: &'a Application,
    pub launch: &'a Launch,
    pub runner: &'a mut Runner<'b>,
}

impl Localizer<'_, '_> {
    /// The container's user can enter it only when root has finished there.
    pub fn make_folder(mut self, folder: &Path) -> anyhow::Result<()> {
        let (context, account) = (&self.launch.context, &self.app.account);
        DirBuilder::new().mode(0o700).create(folder)?;
        if let Some(submitted) = &context.token_file {
            let file = self.token_file(submitted)?;
            self.create(&folder.join(TOKEN_FILE))?.write_all(&file)?;
            account.make_folder(&folder.join("tmp"))?;
        }
        for (name, file) in &context.files {
            for parent in name.match_indices('/').map(|(end, _)| folder.join(&name[..end])) {
                allow_existing(account.make_folder(&parent))?;
            }
            let base_name = name.rsplit('/').next().unwrap_or(name);
            let target = self.localize(base_name, file);
            symlink(target.with_context(|| format!("cannot fetch {name}"))?, folder.join(name))
                .with_context(|| format!("cannot make the link {name}"))?;
        }
        Ok(chown(folder, Some(account.uid), None)?)
    }

    /// A master's gets the token with which it calls the resource manager.
    fn token_file(&self, submitted: &str) -> anyhow::Result<Vec<u8>> {
        let id = &self.launch.id;
        let own = id.name.is_master().then(|| self.node.tokens.for_master(id.into()));
        token_file_with(&BASE64_STANDARD.decode(submitted)?, own)
    }

    /// Returns what to link to.
    fn localize(&mut self, name: &str, file: &messages::File) -> anyhow::Result<PathBuf> {
        let mut fetched = loop {
            self.runner.ensure_not_stopped()?;
            if let Some(lock) = self.app.fetched.try_lock_for(POLL_INTERVAL) {
                break lock;
            }
        };
        let namesakes = fetched.by_name.get(name).map_or(&[][..], Vec::as_slice);
        let known = namesakes.iter().position(|other| other == file);
        let number = known.unwrap_or(namesakes.len()).to_string();
        let folders = ["files", "unpacked"].map(|place| self.app.folder.join(place).join(&number));
        let [copy, unpacked] = folders.each_ref().map(|folder| folder.join(name));
        if known.is_none() {
            ensure!(
                fetched.count < MAX_FILES_PER_APPLICATION,
                "an application may have {MAX_FILES_PER_APPLICATION} files on a node"
            );
            folders.iter().try_for_each(|folder| allow_existing(make_folder(folder)))?;
            self.fetch(file, &copy)?;
            if file.is_archive {
                self.unpack(file, &copy, &unpacked)?;
            }
            fetched.by_name.entry(name.into()).or_default().push(file.clone());
            fetched.count += 1;
        }
        Ok(if file.is_archive { unpacked } else { copy })
    }

    fn fetch(&self, file: &messages::File, path: &Path) -> anyhow::Result<()> {
        let Launch { id, workflow, context, .. } = self.launch;
        let store = Store { user: context.user.clone(), workflow: Some(workflow.clone()) };
        let url = match self.node.nameservices.get(host_of(file.url.name_node())) {
            Some(name_nodes) => Url::new(name_nodes.clone(), file.url.path()),
            None => file.url.clone(),
        };
        // Also for a cached file, since this checks that the user may still read it.
        let mut original = store.open(&url)?;
        if let Some(expected) = file.modified_ms {
            let modified = store.entry(&url)?.map(|entry| entry.status.modified);
            ensure!(modified == Some(expected), "{url} has changed since the job was submitted");
        }
        // What is staged for one application is of no use to the next.
        let is_staged = url.path().contains(&id.application.with_prefix(""));
        let key = file.modified_ms.filter(|_| !is_staged).map(|modified_ms| Key {
            uid: self.app.account.uid,
            url,
            modified_ms,
        });
        fs::remove_file(path).ok();
        if key.as_ref().is_some_and(|key| self.node.cache.link(key, path)) {
            return Ok(());
        }
        let mut copy = self.create(path)?;
        while let packet @ [_, ..] = original.fill_buf()? {
            self.runner.ensure_not_stopped()?;
            copy.write_all(packet)?;
            let length = packet.len();
            original.consume(length);
        }
        copy.set_permissions(Permissions::from_mode(0o500))?;
        key.into_iter().for_each(|key| self.node.cache.add(key, path));
        Ok(())
    }

    /// With the container's rights, and at its cost.
    fn unpack(&mut self, file: &messages::File, copy: &Path, into: &Path) -> anyhow::Result<()> {
        if into.exists() {
            remove_tree(into)?;
        }
        DirBuilder::new().mode(0o700).create(into)?;
        if file.pattern.is_some() {
            symlink(copy, into.join(file.url.name()))?;
        }
        chown(into, Some(self.app.account.uid), Some(self.app.account.gid))?;
        let is_zip = [".zip", ".jar", ".whl"].iter().any(|it| file.url.name().ends_with(it));
        let command: &[&str] = match file.pattern.as_deref() {
            Some(JOB_JAR_PATTERN) => &["sh", "-c", UNZIP_JOB_JAR],
            _ if is_zip => &["unzip", "-qo"],
            _ => &["tar", "-xf"],
        };
        let words = Vec::from_iter(command.iter().map(OsStr::new).chain([copy.as_os_str()]));
        let program = if is_zip { "unzip" } else { "tar" };
        let outcome = self.runner.run(into, &BTreeMap::new(), &words);
        outcome.with_context(|| format!("{program} has failed"))
    }

    /// A new file that only the job's user can read.
    fn create(&self, path: &Path) -> io::Result<File> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        self.app.account.chown(&file).map(|()| file)
    }
}

fn allow_existing(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|why| if why.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(why) })
}
