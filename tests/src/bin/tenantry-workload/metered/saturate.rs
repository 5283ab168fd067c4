//! Workflows with more or fewer threads, which all want one lock or one pool all the time.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use tenantry_meter::{ControlPoint, Mutex, ThreadPool, Workflow};

const HOLD_TIME: Duration = Duration::from_millis(2);

#[derive(Args)]
pub struct Saturate {
    /// Use a pool of one thread, and not a lock
    #[arg(long)]
    pool: bool,
    /// Each workflow counts its operations in a file of its name in here
    folder: PathBuf,
    /// Each as NAME=THREADS
    workflows: Vec<String>,
}

impl Saturate {
    pub fn run(&self) -> Result<()> {
        let point = ControlPoint::operations("test.request");
        let (lock, pool) =
            (Mutex::new("test.lock", ()), ThreadPool::new("test.pool", 1, 1000, None)?);
        let operate = || {
            point.pass_blocking(1)?;
            if self.pool {
                let (sender, done) = mpsc::channel();
                pool.execute(move || {
                    sleep(HOLD_TIME);
                    sender.send(()).ok();
                })?;
                return anyhow::Ok(done.recv()?);
            }
            let _held = lock.lock();
            sleep(HOLD_TIME);
            Ok(())
        };
        let parse = |text: &String| {
            let (name, threads) = text.split_once('=').context("write NAME=THREADS")?;
            let file = File::options().write(true).open(self.folder.join(name))?;
            anyhow::Ok((Workflow::new(name)?, threads.parse::<u32>()?, file, AtomicU64::new(0)))
        };
        let workflows = self.workflows.iter().map(parse).collect::<Result<Vec<_>>>()?;
        thread::scope(|threads| {
            for (workflow, count, file, operations) in &workflows {
                let work = || {
                    while workflow.scope(operate).is_ok() {
                        file.write_all_at(
                            format!("{:>20}", operations.fetch_add(1, Relaxed)).as_bytes(),
                            0,
                        )
                        .ok();
                    }
                };
                (0..*count).for_each(|_| _ = threads.spawn(work));
            }
        });
        Ok(())
    }
}
