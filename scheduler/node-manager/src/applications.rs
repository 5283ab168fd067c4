//! The applications that have run here and are not over, each with a folder:
//!
//! | in it | owner | |
//! |---|---|---|
//! | `files/NAME` | the job's user | fetched once, for all its containers |
//! | `unpacked/NAME/` | the job's user | likewise, from an archive |
//! | `shared/` | the job's user | what the shuffle serves |
//! | `tls/` | the job's user | a certificate in the name of the application's user |
//! | `container_*/` | the job's user | goes with its container |
//! | `started` | root | empty |
//! | `passwd`, `group` | root | the host's, with a reserved UID's name |
//!
//! No other user can read what the job's user owns. Root writes only in folders that the job cannot change.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink,
};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use tenantry_access::Credentials;
use tenantry_access::local::jobs::Job;
use tenantry_meter::Workflow;
use tenantry_yarn::messages::{self, Launch};
use tenantry_yarn::store::Store;
use tenantry_yarn::{ApplicationId, Name};

use crate::Node;
use crate::account::Account;
use crate::process::{POLL_INTERVAL, Runner};
use crate::registry::Registration;
use crate::runtime_dirs::{make_folder, remove_tree};

#[derive(Default)]
pub struct Applications(Mutex<BTreeMap<ApplicationId, Arc<Application>>>);

/// Its folder goes when the last container and the last transfer have let go of this.
pub struct Application {
    pub workflow: Workflow,
    pub folder: PathBuf,
    pub account: Account,
    /// Why it may no longer run here.
    pub eviction: OnceLock<String>,
    _registration: Registration,
    /// The files that are whole. One container fetches while the others wait.
    fetched: Mutex<BTreeSet<String>>,
}

impl Applications {
    pub fn get_or_create(&self, launch: &Launch, node: &Node) -> anyhow::Result<Arc<Application>> {
        let (mut applications, id) = (self.0.lock(), launch.id.application);
        if let Some(app) = applications.get(&id) {
            return Ok(app.clone());
        }
        let job = Job { user: launch.context.user.clone(), workflow: launch.workflow.clone() };
        let (account, _registration) = node.registry.register(id, &job)?;
        let app = Application {
            workflow: Workflow::new(&launch.workflow)?,
            folder: node.work.join(id.to_string()),
            account,
            eviction: OnceLock::new(),
            _registration,
            fetched: Mutex::default(),
        };
        let folders = [app.folder.clone(), app.folder.join("files"), app.folder.join("unpacked")];
        let made = folders.iter().try_for_each(|folder| make_folder(folder));
        made.and_then(|()| app.account.make_folder(&app.shared()))
            .and_then(|()| fs::write(app.start_file(), ""))
            .and_then(|()| app.account.write_user_database(&app.folder))
            .with_context(|| format!("cannot make {}", app.folder.display()))?;
        if let Some(own) = Credentials::current() {
            DirBuilder::new().mode(0o700).create(app.tls())?;
            own.sign_job(&job, launch.submitted_ms.map(|time| time / 1000), &app.tls())?;
            for file in fs::read_dir(app.tls())? {
                chown(file?.path(), Some(app.account.uid), None)?;
            }
            chown(app.tls(), Some(app.account.uid), None)?;
        }
        Ok(applications.entry(id).or_insert(Arc::new(app)).clone())
    }

    pub fn get(&self, id: ApplicationId) -> Option<Arc<Application>> {
        self.0.lock().get(&id).cloned()
    }

    pub fn ids(&self) -> Vec<ApplicationId> {
        self.0.lock().keys().copied().collect()
    }

    pub fn take(&self, id: ApplicationId) -> Option<Arc<Application>> {
        self.0.lock().remove(&id)
    }
}

impl Application {
    pub fn shared(&self) -> PathBuf {
        self.folder.join("shared")
    }

    pub fn tls(&self) -> PathBuf {
        self.folder.join("tls")
    }

    /// An empty file that is as old as the application is here.
    pub fn start_file(&self) -> PathBuf {
        self.folder.join("started")
    }

    /// Frees the space of an application that has been evicted.
    pub fn remove_files(&self) {
        for folder in ["files", "unpacked", "shared"] {
            remove_tree(&self.folder.join(folder)).ok();
        }
    }

    /// Opens what a container has put there, and nothing that it has only linked to.
    pub fn open_shared(&self, name: &Name) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file =
            File::from(rustix::fs::open(self.shared().join(name.as_str()), flags, Mode::empty())?);
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.uid() == self.account.uid {
            Ok(file)
        } else {
            Err(io::ErrorKind::PermissionDenied.into())
        }
    }

    /// Makes a container's `folder`, with a link to each of the application's files.
    pub fn localize(
        &self,
        folder: &Path,
        launch: &Launch,
        runner: &mut Runner,
    ) -> anyhow::Result<()> {
        let store =
            Store { user: launch.context.user.clone(), workflow: Some(launch.workflow.clone()) };
        DirBuilder::new().mode(0o700).create(folder)?;
        for (name, file) in &launch.context.files {
            let mut fetched = loop {
                runner.ensure_not_stopped()?;
                if let Some(lock) = self.fetched.try_lock_for(POLL_INTERVAL) {
                    break lock;
                }
            };
            if !fetched.contains(name) {
                self.fetch(name, file, &store, runner)
                    .with_context(|| format!("cannot fetch {name}"))?;
                fetched.insert(name.clone());
            }
            let place = if file.is_archive { "unpacked" } else { "files" };
            symlink(self.folder.join(place).join(name), folder.join(name))?;
        }
        Ok(chown(folder, Some(runner.account.uid), None)?)
    }

    fn fetch(
        &self,
        name: &str,
        file: &messages::File,
        store: &Store,
        runner: &mut Runner,
    ) -> anyhow::Result<()> {
        let path = self.folder.join("files").join(name);
        let mut copy =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        let mut original = store.open(&file.url)?;
        while let packet @ [_, ..] = original.fill_buf()? {
            runner.ensure_not_stopped()?;
            copy.write_all(packet)?;
            let length = packet.len();
            original.consume(length);
        }
        copy.set_permissions(Permissions::from_mode(0o500))?;
        self.account.chown(&copy)?;
        drop(copy);
        if !file.is_archive {
            return Ok(());
        }
        // An archive is unpacked with the container's rights, at its cost.
        let target = self.folder.join("unpacked").join(name);
        remove_tree(&target).ok();
        runner.account.make_folder(&target)?;
        let is_zip =
            [".zip", ".jar", ".whl"].iter().any(|ending| file.url.name().ends_with(ending));
        let unpack = if is_zip { ["unzip", "-qo"] } else { ["tar", "-xf"] };
        runner
            .run(&target, &[], &[OsStr::new(unpack[0]), OsStr::new(unpack[1]), path.as_os_str()])
            .with_context(|| format!("{} has failed", unpack[0]))
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        remove_tree(&self.folder).ok();
    }
}
