//! The `fs` commands that move bytes. A file gets its name only when it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tenantry_hdfs::client::{Layout, Reader, Writer};
use tenantry_hdfs::transfer::PACKET_BYTES;

use super::{Entry, IfVanished, Session, join, make_directory};
use crate::{output, store};

/// Hadoop's name for a file that is not whole yet.
const UNFINISHED: &str = "._COPYING_";
const SHOW_PROGRESS_AFTER: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Put {
    #[arg(required = true)]
    sources: Vec<PathBuf>,
    /// A new name, or a directory that exists
    destination: String,
    /// Replace files that exist
    #[arg(short, long)]
    force: bool,
    /// Add to the end of a file that exists
    #[arg(long, conflicts_with_all = ["force", "replication", "block_size"])]
    append: bool,
    /// The replication factor [default: the store's]
    #[arg(long, value_name = "COUNT")]
    replication: Option<u32>,
    /// The size of the blocks [default: the store's]
    #[arg(long, value_name = "SIZE", value_parser = store::block_size)]
    block_size: Option<u64>,
}

impl Put {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let destination = session.resolve(&self.destination)?;
        if self.append {
            let inputs = self
                .sources
                .iter()
                .map(|source| open(source))
                .collect::<anyhow::Result<Vec<_>>>()?;
            let mut writer = Writer::append(session.name_node.sibling(), &destination)?;
            let copied = inputs
                .into_iter()
                .try_for_each(|(input, size)| copy(input, &mut writer, &destination, size));
            return copied.and(writer.close().map_err(Into::into));
        }
        let is_into = session.is_into(&self.destination, self.sources.len())?;
        for source in &self.sources {
            ensure!(
                !is_into || source != "-",
                "{destination} is a directory; name the file for the input"
            );
            let to =
                if is_into { join(&destination, name_of(source)?) } else { destination.clone() };
            self.put(session, source, to)?;
        }
        Ok(())
    }

    fn put(&self, session: &mut Session, source: &Path, to: String) -> anyhow::Result<()> {
        if source.is_dir() {
            make_directory(&mut session.name_node, &to, true)?;
            for entry in
                fs::read_dir(source).with_context(|| format!("cannot list {}", source.display()))?
            {
                let path = entry?.path();
                // A link could lead in a circle, and a pipe could wait for ever.
                if path.is_file() || (path.is_dir() && !path.is_symlink()) {
                    self.put(session, &path, join(&to, name_of(&path)?))?;
                } else {
                    say!("left out {}: it is no file or folder", path.display());
                }
            }
            return Ok(());
        }
        let (input, size) = open(source)?;
        ensure!(
            self.force || session.name_node.status(&to)?.is_none(),
            "{to} already exists; add -f to replace it"
        );
        let directory = to.rsplit_once('/').map_or("", |(directory, _)| directory);
        let path = join(directory, &format!(".{:016x}{UNFINISHED}", fastrand::u64(..)));
        let Self { replication, block_size, .. } = self;
        let layout =
            Layout { replication: *replication, block_size: *block_size, ..Layout::default() };
        let mut writer = Writer::create(session.name_node.sibling(), &path, layout)?;
        let written = copy(input, &mut writer, &to, size).and_then(|()| Ok(writer.close()?));
        let written = written.with_context(|| format!("cannot copy {}", source.display()));
        let rename = |()| Ok(session.name_node.rename(path.clone(), to, self.force)?);
        written.and_then(rename).inspect_err(|_| drop(session.name_node.delete(&path, false)))
    }
}

fn name_of(source: &Path) -> anyhow::Result<&str> {
    let name = source.file_name().and_then(|name| name.to_str());
    name.with_context(|| {
        format!("{} has no name in UTF-8; give the whole destination", source.display())
    })
}

/// With its size, if it has one.
fn open(source: &Path) -> anyhow::Result<(Box<dyn BufRead>, Option<u64>)> {
    if source == "-" {
        return Ok((Box::new(BufReader::with_capacity(PACKET_BYTES, io::stdin())), None));
    }
    let file = File::open(source).with_context(|| format!("cannot read {}", source.display()))?;
    let size = file.metadata().ok().filter(fs::Metadata::is_file).map(|it| it.len());
    Ok((Box::new(BufReader::with_capacity(PACKET_BYTES, file)), size))
}

#[derive(Args)]
pub struct Get {
    #[arg(required = true)]
    sources: Vec<String>,
    /// A new name, or a folder that exists
    destination: PathBuf,
    /// Replace files that exist
    #[arg(short, long)]
    force: bool,
}

impl Get {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        let (destination, is_into) = (&self.destination, self.destination.is_dir());
        ensure!(is_into || self.sources.len() == 1, "{} is not a folder", destination.display());
        for typed in &self.sources {
            let top = session.entry(typed)?;
            let to = if is_into { destination.join(top.name()) } else { destination.clone() };
            self.get(session, &top, &to)?;
            if top.is_directory() {
                session.descend(&top.path, false, IfVanished::Fail, |session, entry| {
                    self.get(
                        session,
                        &entry,
                        &to.join(entry.path[top.path.len()..].trim_start_matches('/')),
                    )
                })?;
            }
        }
        Ok(())
    }

    fn get(&self, session: &mut Session, entry: &Entry, to: &Path) -> anyhow::Result<()> {
        let cannot_write = || format!("cannot write {}", to.display());
        if entry.is_directory() {
            return fs::create_dir_all(to).with_context(cannot_write);
        }
        ensure!(
            self.force || !to.exists(),
            "{} already exists; add -f to replace it",
            to.display()
        );
        // Renaming over a device would do away with the device.
        ensure!(to.is_file() || !to.exists(), "{} is not a plain file; use `cat`", to.display());
        let reader = Reader::open(&mut session.name_node, &entry.path)?;
        let mut builder = tempfile::Builder::new();
        builder.suffix(UNFINISHED).permissions(Permissions::from_mode(0o666));
        let mut file = builder.tempfile_in(to.parent().unwrap_or(to)).with_context(cannot_write)?;
        let size = Some(reader.remaining());
        copy(reader, &mut file, &entry.path, size)
            .with_context(|| format!("cannot copy {}", entry.path))?;
        file.persist(to).map(drop).with_context(cannot_write)
    }
}

#[derive(Args)]
pub struct Cat {
    #[arg(required = true)]
    paths: Vec<String>,
}

impl Cat {
    pub(super) fn run(self, session: &mut Session) -> anyhow::Result<()> {
        for typed in &self.paths {
            let (path, mut stdout) = (session.resolve(typed)?, io::stdout().lock());
            let mut reader = Reader::open(&mut session.name_node, &path)?;
            let copied = io::copy(&mut reader, &mut stdout).and_then(|_| stdout.flush());
            output::unless_closed(copied).with_context(|| format!("cannot print {path}"))?;
        }
        Ok(())
    }
}

/// Copies, with a progress bar on a terminal once it has taken a while.
fn copy(
    mut input: impl BufRead,
    output: &mut impl Write,
    name: &str,
    size: Option<u64>,
) -> anyhow::Result<()> {
    let template = match size {
        Some(_) => "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        None => "{msg} {bytes}, {bytes_per_sec}",
    };
    let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden());
    let bar = bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_message(output::printable(name));
    let mut show_at = Some(Instant::now() + SHOW_PROGRESS_AFTER);
    while let piece @ [_, ..] = input.fill_buf()? {
        output.write_all(piece)?;
        let length = piece.len();
        input.consume(length);
        bar.inc(length as u64);
        if show_at.take_if(|at| Instant::now() > *at).is_some() {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
    Ok(())
}
