//! One of the product's daemons, as a child process.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::assertions::default_timeout;
use crate::{Audit, Process, Run, eventually, read, sh, signal};

/// A daemon that logs to a file, which is shown if the test fails.
pub struct Daemon {
    pub process: Process,
    pub log: PathBuf,
    _audit: Audit,
}

impl Daemon {
    /// `launcher` goes before the command, to run it in a namespace or the like.
    pub fn start(launcher: &str, name: &str, dir: &Path, flags: &str) -> Self {
        Self::logging_to(dir.join(format!("{name}.log")), launcher, name, dir, flags)
    }

    pub fn logging_to(log: PathBuf, launcher: &str, name: &str, dir: &Path, flags: &str) -> Self {
        std::fs::create_dir_all(dir).expect("a data folder");
        let _audit = Audit::begin();
        let process = sh(format!("exec {launcher} \"$TENANTRY_BIN\" {name} --dir \"$0\" {flags}"))
            .arg(dir)
            .stderr(File::create(&log).expect("a log"))
            .start();
        Self { process, log, _audit }
    }

    pub fn await_start(&mut self, mut is_ready: impl FnMut() -> bool) {
        eventually("the daemon is ready", || {
            assert!(!self.process.has_ended(), "the daemon has ended");
            is_ready()
        });
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if !self.process.has_ended() {
            signal(self.process.id(), Signal::CONT);
            signal(self.process.id(), Signal::TERM);
            self.process.await_end_for(default_timeout());
        }
        let (has_ended, has_failed) = (self.process.has_ended(), std::thread::panicking());
        if has_failed || !has_ended {
            println!("{}:\n{}", self.log.display(), read(&self.log));
        }
        // A second panic would abort the test before it has cleaned up.
        assert!(has_ended || has_failed, "the daemon did not end on SIGTERM");
    }
}
