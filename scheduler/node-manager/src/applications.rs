//! The applications that have run here and are not over, each with a folder:
//!
//! | in it | owner | |
//! |---|---|---|
//! | `files/N/NAME` | the job's user | fetched once, for all its containers; N counts earlier files of that name |
//! | `unpacked/N/NAME/` | the job's user | likewise, from an archive |
//! | `shared/` | the job's user | what the shuffle serves |
//! | `tls/` | the job's user | a certificate in the name of the application's user |
//! | `container_*/` | the job's user | goes with its container |
//! | `started` | root | empty |
//! | `passwd`, `group` | root | the host's, with a reserved UID's name |
//!
//! No other user can read what the job's user owns. Root writes only in folders that the job cannot change.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use parking_lot::Mutex;
use ring::hmac;
use tenantry_access::Credentials;
use tenantry_access::local::jobs::Job;
use tenantry_meter::Workflow;
use tenantry_yarn::ApplicationId;
use tenantry_yarn::messages::Launch;

use crate::Node;
use crate::account::Account;
use crate::beneath::open_beneath;
use crate::localizer::Fetched;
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
    /// One container fetches while the others wait.
    pub fetched: Mutex<Fetched>,
    /// With which the reducers of a MapReduce job in Java sign their fetches. Each of its masters has its own.
    pub shuffle_key: Mutex<Option<hmac::Key>>,
    _registration: Registration,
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
            fetched: Mutex::default(),
            shuffle_key: Mutex::default(),
            _registration,
        };
        let folders = [app.folder.clone(), app.folder.join("files"), app.folder.join("unpacked")];
        let made = folders.iter().try_for_each(|folder| make_folder(folder));
        made.and_then(|()| app.account.make_folder(&app.shared()))
            .and_then(|()| fs::write(app.start_file(), ""))
            .and_then(|()| app.account.write_user_database(&app.folder))
            .with_context(|| format!("cannot make {}", app.folder.display()))?;
        if let Some(own) = Credentials::current() {
            DirBuilder::new().mode(0o700).create(app.tls())?;
            own.sign_job(&job, Some(launch.submitted_ms / 1000), &app.tls())?;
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
    pub fn open_shared(&self, path: &Path) -> io::Result<File> {
        let file = open_beneath(&self.shared(), path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.uid() == self.account.uid {
            Ok(file)
        } else {
            Err(io::ErrorKind::PermissionDenied.into())
        }
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        remove_tree(&self.folder).ok();
    }
}
