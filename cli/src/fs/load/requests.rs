//! The kinds of request, and what each needs in the store.

use std::io::{BufRead, Write};

use anyhow::{bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use tenantry_hdfs::calls;
use tenantry_hdfs::client::{Layout, Reader, Writer, not_found};
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::{Rename, RenewLease};

use super::work_dirs::WorkDirs;
use crate::flags;
use crate::fs::{join, make_directory};

const DEFAULT_SIZE: u64 = 8 << 10;
const DEFAULT_DATA: u64 = 64 << 20;
const DEFAULT_ENTRIES: u32 = 1000;
const MIN_FILE_BYTES: u64 = 4 << 20;
const MAX_FILES: u64 = 100_000;
/// A client deletes its directories when it has made so many.
const MAX_MADE: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Kind {
    /// Open a file, and read --size bytes at a random place
    Read,
    /// Write a file of --size bytes, and close it
    Write,
    /// List a directory of --entries
    List,
    /// Ask for a directory's status
    Stat,
    /// Rename a directory
    Rename,
    /// Make a directory
    Mkdir,
    /// Renew a lease; the name node handles this like a data node's heartbeat
    Renew,
}

#[derive(Args, Clone, Copy)]
pub struct RequestSpec {
    /// What each request does
    kind: Kind,
    /// The bytes of each read or write [default: 8KiB]
    #[arg(long, value_parser = flags::size)]
    size: Option<u64>,
    /// The size of the data set to read from [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = flags::size)]
    data: Option<u64>,
    /// The replication factor [default: the store's]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=512))]
    replication: Option<u32>,
    /// The size of the directory that is listed [default: 1000]
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..=1_000_000))]
    entries: Option<u32>,
}

impl RequestSpec {
    pub fn check(&self) -> anyhow::Result<()> {
        let has_bytes = matches!(self.kind, Kind::Read | Kind::Write);
        ensure!(
            has_bytes || (self.size.is_none() && self.replication.is_none()),
            "--size and --replication are for read and write"
        );
        ensure!(self.kind == Kind::Read || self.data.is_none(), "--data is for read");
        ensure!(self.kind == Kind::List || self.entries.is_none(), "--entries is for list");
        ensure!(self.size != Some(0) && self.data != Some(0), "a size is 1 byte at least");
        ensure!(self.files() <= MAX_FILES, "--data would take more than {MAX_FILES} files");
        Ok(())
    }

    /// Makes what is missing of the dataset.
    pub fn prepare(&self, name_node: &mut Connection, dirs: &WorkDirs) -> anyhow::Result<()> {
        make_directory(name_node, &dirs.scratch, true)?;
        match self.kind {
            Kind::Read => (0..self.files()).try_for_each(|number| {
                dirs.ensure_uninterrupted()?;
                let path = self.file(&dirs.dataset, number);
                match name_node.status(&path)? {
                    Some(status)
                        if status.length == self.file_bytes()
                            && self.replication.is_none_or(|it| it == status.replication()) =>
                    {
                        Ok(())
                    }
                    _ => self.write(name_node, &path, self.file_bytes(), |_| ()),
                }
            }),
            Kind::List => {
                let listed = self.listed(&dirs.dataset);
                make_directory(name_node, &listed, true)?;
                (name_node.list(&listed, false)?.len() as u32..self.entries()).try_for_each(
                    |number| {
                        dirs.ensure_uninterrupted()?;
                        make_directory(name_node, &format!("{listed}/entry-{number:07}"), true)
                    },
                )
            }
            _ => Ok(()),
        }
    }

    /// The client of this number, among so many.
    pub fn requester(
        self,
        mut name_node: Connection,
        dirs: &WorkDirs,
        (number, clients): (u16, u16),
    ) -> anyhow::Result<Requester> {
        dirs.ensure_uninterrupted()?;
        let home = format!("{}/client-{number}", dirs.scratch);
        match self.kind {
            Kind::Rename => make_directory(&mut name_node, &format!("{home}/0"), true)?,
            Kind::Stat => make_directory(&mut name_node, &home, true)?,
            _ => {}
        }
        // Clients read different files where there are enough, or one would find another's in a cache.
        let sharers = u64::from(clients).min(self.files());
        let files = (u64::from(number) % sharers..self.files()).step_by(sharers as usize).collect();
        Ok(Requester { spec: self, name_node, dataset: dirs.dataset.clone(), home, files, done: 0 })
    }

    fn size(&self) -> u64 {
        self.size.unwrap_or(DEFAULT_SIZE)
    }

    fn entries(&self) -> u32 {
        self.entries.unwrap_or(DEFAULT_ENTRIES)
    }

    fn file_bytes(&self) -> u64 {
        self.size().max(MIN_FILE_BYTES)
    }

    fn files(&self) -> u64 {
        self.data.unwrap_or(DEFAULT_DATA).div_ceil(self.file_bytes())
    }

    fn file(&self, dataset: &str, number: u64) -> String {
        join(dataset, &format!("load-data-{}/{number}", self.file_bytes()))
    }

    fn listed(&self, dataset: &str) -> String {
        join(dataset, &format!("load-list-{}", self.entries()))
    }

    fn write(
        &self,
        name_node: &Connection,
        path: &str,
        mut left: u64,
        moved: impl Fn(usize),
    ) -> anyhow::Result<()> {
        let layout = Layout { replication: self.replication, overwrite: true, ..Layout::default() };
        let mut file = Writer::create(name_node.sibling(), path, layout)?;
        // Random, so that a disk that compresses has to write all of it.
        let mut bytes = vec![0; 64 << 10];
        fastrand::fill(&mut bytes);
        while left > 0 {
            let written = file.write(&bytes[..left.min(bytes.len() as u64) as usize])?;
            left -= written as u64;
            moved(written);
        }
        Ok(file.close()?)
    }
}

/// One client.
pub struct Requester {
    spec: RequestSpec,
    name_node: Connection,
    dataset: String,
    home: String,
    files: Vec<u64>,
    /// The requests that have succeeded.
    done: u64,
}

impl Requester {
    pub fn request(&mut self, moved: impl Fn(usize)) -> anyhow::Result<()> {
        let Self { spec, name_node, dataset, home, files, done } = self;
        match spec.kind {
            Kind::Read => {
                let path = spec.file(dataset, files[fastrand::usize(..files.len())]);
                let offset = spec.size() * fastrand::u64(..spec.file_bytes() / spec.size());
                let mut part = Reader::open(name_node, &path)?.part(offset, spec.size())?;
                while let length @ 1.. = part.fill_buf()?.len() {
                    part.consume(length);
                    moved(length);
                }
            }
            Kind::Write => spec.write(name_node, home, spec.size(), moved)?,
            Kind::List => _ = name_node.list(&spec.listed(dataset), false)?,
            Kind::Stat => _ = name_node.status(home)?.ok_or_else(|| not_found(home))?,
            Kind::Rename => {
                let [from, to] = [*done, *done + 1].map(|turn| format!("{home}/{}", turn % 2));
                let renamed =
                    name_node.call(calls::RENAME, Rename { from, to, ..Rename::default() });
                if !renamed?.result {
                    // The last one may have been made, and only its reply lost.
                    *done += 1;
                    bail!("the directory in {home} is not where it was left");
                }
            }
            Kind::Mkdir => make_directory(name_node, &format!("{home}/{done}"), true)?,
            Kind::Renew => {
                _ = name_node.call(calls::RENEW_LEASE, RenewLease { client: home.clone() })?
            }
        }
        *done += 1;
        Ok(())
    }

    /// Keeps what the requests leave behind within bounds. It is no part of their latency.
    pub fn clean_up(&mut self) -> anyhow::Result<()> {
        let is_full = self.spec.kind == Kind::Mkdir && self.done.is_multiple_of(MAX_MADE);
        if is_full {
            self.name_node.delete(&self.home, true)?;
        }
        Ok(())
    }
}
