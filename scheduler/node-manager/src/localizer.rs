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
use tenantry_yarn::messages::{self, Launch};

use crate::Node;
use crate::applications::Application;
use crate::file_cache::Key;
use crate::process::{POLL_INTERVAL, Runner};
use crate::resources::{self, MAX_FILES_PER_APPLICATION, base_name};
use crate::runtime_dirs::{make_folder, remove_tree};

/// In the folder of a YARN container.
pub const TOKEN_FILE: &str = "container_tokens";

/// What MapReduce unpacks of a job's jar, unless it is told otherwise. With another pattern, all is unpacked.
const JOB_JAR_PATTERN: &str = "(?:classes/|lib/).*";
/// unzip exits with 1 after a warning, and with 11 if nothing matches, as in most jobs' jars.
const UNZIP: &str = r#"said=$(unzip -qo "$0" "$@" 2>&1)
    case $? in 0 | 1 | 11) ;; *) echo "$said" >&2; exit 1; esac"#;
const UNTAR: &str = r#"tar -xf "$0" || exit"#;
/// As YARN does, since a jar has no modes.
const MAKE_EXECUTABLE: &str = "chmod -R u+rx .";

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
        let is_fetched = |name: &str, file: &messages::File| {
            let fetched = self.app.fetched.try_lock();
            fetched.is_some_and(|it| {
                it.by_name.get(base_name(name)).is_some_and(|all| all.contains(file))
            })
        };
        for (name, file) in &resources::files_of(self.node, self.launch, is_fetched)? {
            for parent in name.match_indices('/').map(|(end, _)| folder.join(&name[..end])) {
                allow_existing(account.make_folder(&parent))?;
            }
            let target = self.localize(base_name(name), file);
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
        let (store, url) =
            (resources::store_of(self.launch), resources::resolve(self.node, &file.url));
        // Also for a cached file, since this checks that the user may still read it.
        let mut original = store.open(&url)?;
        // The lookup in `files_of` will not do: the file may have been replaced between that and the open.
        if let Some(expected) = file.modified_ms {
            let modified = store.entry(&url)?.map(|entry| entry.status.modified);
            ensure!(modified == Some(expected), "{url} has changed since the job was submitted");
        }
        // What is staged for one application is of no use to the next.
        let is_staged = url.path().contains(&self.launch.id.application.with_prefix(""));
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
        let name = file.url.name().to_lowercase();
        let is_zip = [".zip", ".jar", ".whl"].iter().any(|it| name.ends_with(it));
        let (program, unpack) = if is_zip { ("unzip", UNZIP) } else { ("tar", UNTAR) };
        let script = format!("{unpack}\n{MAKE_EXECUTABLE}");
        let mut words = vec![OsStr::new("sh"), OsStr::new("-c"), script.as_ref(), copy.as_ref()];
        if file.pattern.as_deref() == Some(JOB_JAR_PATTERN) {
            words.extend(["classes/*", "lib/*"].map(OsStr::new));
        }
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
