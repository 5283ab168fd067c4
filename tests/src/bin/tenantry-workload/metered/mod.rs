//! Daemons that use the meter library. They find the agent through `TENANTRY_DIR`, and print what
//! they know to be true as JSON.

mod contend;
mod costs;
mod flood;
mod garbage;
mod mixed;
mod relay;
mod saturate;
mod steady;

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use rustix::fs::OFlags;
use tenantry_meter::Workflow;

#[derive(Args)]
pub struct Metered {
    /// Become this user first
    #[arg(long)]
    user: Option<u32>,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Serve four very different workflows for a while, with two connections to an echo server
    Mixed { seconds: f64, file: PathBuf, shared: SocketAddr, own: SocketAddr },
    /// Serve `etl` at the rate that the file `wanted` in a folder says, and count in `done` there
    Steady(steady::Steady),
    /// Take requests over HTTP on port 7001, and pass them on to 7002
    Front,
    /// Take requests over gRPC on port 7002, and pass them on to 7003
    Middle,
    /// Take requests over gRPC on port 7003, and commit them in twos
    Back { file: PathBuf },
    /// Let `hog` and `victim` compete for each kind of resource
    Contend { seconds: f64 },
    /// Let workflows saturate one lock or one pool
    Saturate(saturate::Saturate),
    /// Time the requests of `web`, without and with so many of `etl` waiting
    Flood { requests: usize, rounds: usize },
    /// Run a script as a child, in the workflow `etl`
    Parent { script: String },
    /// Send the agent invalid messages, and take every slot of the counter map
    Garbage { seconds: f64 },
    /// Time the library's own operations
    Costs,
}

impl Metered {
    pub fn run(self) -> Result<()> {
        self.user.map(|user| nix::unistd::setuid(user.into())).transpose()?;
        if let Role::Garbage { seconds } = self.role {
            return garbage::run(Duration::from_secs_f64(seconds));
        }
        tenantry_meter::start("test")?;
        if let Some(problem) = tenantry_meter::problem().filter(|_| self.role.needs_agent()) {
            bail!(problem);
        }
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let outcome = runtime.block_on(self.role.run());
        tenantry_meter::flush();
        outcome
    }
}

impl Role {
    fn needs_agent(&self) -> bool {
        !matches!(self, Self::Steady(_))
    }

    async fn run(self) -> Result<()> {
        match self {
            Self::Mixed { seconds, file, shared, own } => {
                mixed::run(Duration::from_secs_f64(seconds), &file, [shared, own]).await
            }
            Self::Steady(steady) => steady.run().await,
            Self::Front => relay::front().await,
            Self::Middle => relay::middle().await,
            Self::Back { file } => relay::back(&file).await,
            Self::Contend { seconds } => contend::run(Duration::from_secs_f64(seconds)),
            Self::Saturate(saturate) => saturate.run(),
            Self::Flood { requests, rounds } => flood::run(requests, rounds).await,
            Self::Parent { script } => Workflow::new("etl")?.scope(|| {
                tenantry_meter::spawn_process(Command::new("sh").args(["-c", &script]))?.wait()?;
                Ok(())
            }),
            Self::Costs => costs::run(),
            Self::Garbage { .. } => unreachable!("it does not use the library"),
        }
    }
}

/// A file that is read and written past the cache, a block at a time.
pub struct Direct(File);

const BLOCK: usize = 64 << 10;

#[repr(align(4096))]
struct Block([u8; BLOCK]);

impl Direct {
    pub fn open(file: &Path) -> Result<Self> {
        let flags = OFlags::DIRECT.bits().cast_signed();
        Ok(Self(File::options().read(true).write(true).custom_flags(flags).open(file)?))
    }

    pub fn read(&self, block: u64) -> Result<()> {
        Ok(self.0.read_exact_at(&mut Block([0; BLOCK]).0, block * BLOCK as u64)?)
    }

    fn write(&self, block: u64) -> Result<()> {
        static ONES: Block = Block([1; BLOCK]);
        Ok(self.0.write_all_at(&ONES.0, block * BLOCK as u64)?)
    }
}
