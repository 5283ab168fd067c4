//! A journal in a local file, for a master with no standby. The folder's lock fences it.
//!
//! The file's first entry is a checkpoint, and the others are records and epochs. A new checkpoint
//! replaces the file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, fs};

use anyhow::{Context, ensure};
use crc_fast::{CrcAlgorithm, Digest};
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use tenantry_meter::spawn_blocking;

use super::log_file::{Corrupt, Draft, FIRST_FRAME, Frame, LogFile};
use super::term::next_epoch;
use super::{Archive, Epoch, Error, Index, Master, Snapshot, format1};
use crate::durable::{close_gradually, remove_gradually, sync_folder, write_pieces_atomically};
use crate::integrity::{Damaged, checksum};

const IMAGE_PREFIX: &str = "image-";
/// The records that come during a checkpoint are copied while appends go on, until they are this few,
const MAX_BYTES_UNDER_LOCK: u64 = 256 << 10;
/// or there have been this many rounds of that.
const MAX_COPY_ROUNDS: usize = 8;

#[derive(Message)]
struct Entry {
    #[prost(uint64, optional, tag = "1")]
    epoch: Option<Epoch>,
    #[prost(bytes, optional, tag = "2")]
    record: Option<Vec<u8>>,
    #[prost(message, optional, tag = "3")]
    checkpoint: Option<Checkpoint>,
}

#[derive(Message)]
struct Checkpoint {
    /// The last record that it stands for.
    #[prost(uint64, tag = "1")]
    through: Index,
    #[prost(bytes, optional, tag = "2")]
    snapshot: Option<Vec<u8>>,
    /// The name of the file that has the snapshot, if it is not in here.
    #[prost(string, optional, tag = "3")]
    image: Option<String>,
    #[prost(fixed32, tag = "4")]
    image_checksum: u32,
}

#[derive(Clone)]
pub struct Embedded(Arc<Shared>);

struct Shared {
    files: Files,
    state: Mutex<State>,
    is_full: AtomicBool,
}

struct Files {
    log: PathBuf,
    /// Where snapshots are files of their own. Records can then be added while a large one is written.
    images: Option<PathBuf>,
}

struct State {
    log: LogFile,
    epoch: Epoch,
    through: Index,
    /// Of each record after the checkpoint.
    offsets: Vec<u64>,
}

impl Embedded {
    /// Opens or creates the file. One of format 1 is converted.
    pub fn open(path: &Path, images: Option<PathBuf>) -> anyhow::Result<Self> {
        let files = Files { log: path.into(), images };
        let state = if format1::is_format_1(path) {
            let (archive, epoch) = format1::read(path, files.images.as_deref())?;
            files.create(archive.last - archive.records.len() as u64, archive, epoch)
        } else if path.exists() {
            LogFile::open(path).and_then(|(log, frames)| State::of(log, frames))
        } else if files.images().next().is_some() {
            return Err(damaged(path, "it is missing, though its image is there"));
        } else {
            files.create(0, Archive::default(), 0)
        };
        let state = Mutex::new(state.map_err(|why| files.explain(why))?);
        Ok(Self(Arc::new(Shared { files, state, is_full: AtomicBool::new(true) })))
    }

    pub async fn claim(&self) -> Result<Epoch, Error> {
        self.write(|state| {
            let epoch = next_epoch(state.epoch);
            state.log.append(&Entry { epoch: Some(epoch), ..Entry::default() }.encode_to_vec())?;
            state.epoch = epoch;
            Ok(epoch)
        })
        .await
    }

    pub async fn append(&self, record: Vec<u8>) -> Result<(), Error> {
        self.write(move |state| {
            let offset = state.log.append(&encode_record(record))?;
            state.offsets.push(offset);
            Ok(())
        })
        .await
    }

    /// Returns the snapshot's size.
    pub async fn checkpoint(&self, through: Index, snapshot: impl Snapshot) -> anyhow::Result<u64> {
        let shared = self.0.clone();
        spawn_blocking(move || {
            let Shared { files, state, .. } = &*shared;
            let (checkpoint, bytes) = files.save_snapshot(through, snapshot)?;
            let image = checkpoint.image.clone();
            let old = shared.replace_log(checkpoint);
            let old =
                old.inspect_err(|_| files.remove_images(|it| Some(it) == image.as_deref()))?;
            state.lock().log.sync_name()?;
            close_gradually(old.log.into_file());
            files.remove_images(|it| Some(it) != image.as_deref());
            Ok(bytes)
        })
        .await?
    }

    /// Whether the disk is full, and the space that was set aside is running out.
    pub fn is_full(&self) -> bool {
        let Shared { state, is_full, .. } = &*self.0;
        if is_full.load(Ordering::Relaxed)
            && let Some(mut state) = state.try_lock()
        {
            state.log.fill_reserve().ok();
            is_full.store(state.log.is_full(), Ordering::Relaxed);
        }
        is_full.load(Ordering::Relaxed)
    }

    /// Blocks.
    pub fn read(&self, master: Master) -> anyhow::Result<Archive> {
        let (files, state) = (&self.0.files, self.0.state.lock());
        let frames = state.log.frames_from(FIRST_FRAME).map_err(|why| files.explain(why))?;
        let mut archive = Archive::empty(master);
        for (_, frame) in frames {
            let Entry { record, checkpoint, .. } = Entry::decode(&*frame)?;
            if let Some(checkpoint) = checkpoint {
                archive.last = checkpoint.through;
                archive.snapshot = files.load_snapshot(checkpoint)?;
            }
            archive.records.extend(record);
        }
        archive.last += archive.records.len() as u64;
        Ok(archive)
    }

    /// Gives it the contents of another journal. Blocks.
    pub fn fill(&self, archive: Archive) -> anyhow::Result<()> {
        let through = archive.snapshot.is_some().into();
        *self.0.state.lock() = self.0.files.create(through, archive, 0)?;
        Ok(())
    }

    /// Does `work` off the runtime's threads, and in the caller's workflow.
    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let shared = self.0.clone();
        let done = spawn_blocking(move || {
            let mut state = shared.state.lock();
            let outcome = work(&mut state);
            shared.is_full.store(state.log.is_full(), Ordering::Relaxed);
            outcome.with_context(|| format!("cannot write {}", shared.files.log.display()))
        });
        let done = done.await.map_err(|panic| Error::Storage(panic.into()))?;
        done.map_err(|error| Error::Storage(error.into()))
    }
}

/// Its files.
impl fmt::Display for Embedded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Files { log, images } = &self.0.files;
        write!(f, "{}", log.display())?;
        let mut images = images.iter().map(|folder| folder.join(IMAGE_PREFIX));
        images.try_for_each(|start| write!(f, " and {}*", start.display()))
    }
}

impl Shared {
    /// Starts a new file with `checkpoint` and all that has come after it. Returns the old state.
    fn replace_log(&self, checkpoint: Checkpoint) -> anyhow::Result<State> {
        let mut state = self.state.lock();
        let first_later = state.offsets.get((checkpoint.through - state.through) as usize);
        let (mut copied_to, epoch) = (first_later.copied().unwrap_or(state.log.end()), state.epoch);
        let through = checkpoint.through;
        let (mut draft, mut offsets) =
            (MutexGuard::unlocked(&mut state, || self.files.draft(epoch, checkpoint))?, Vec::new());
        let mut copy = |draft: &mut Draft, log: &LogFile, from: u64| {
            for (_, frame) in log.frames_from(from)? {
                let offset = draft.push(&frame)?;
                offsets.extend(Entry::decode(&*frame)?.record.map(|_| offset));
            }
            anyhow::Ok(())
        };
        for _ in 0..MAX_COPY_ROUNDS {
            let log = state.log.try_clone()?;
            let from = std::mem::replace(&mut copied_to, log.end());
            MutexGuard::unlocked(&mut state, || {
                copy(&mut draft, &log, from).and_then(|()| Ok(draft.sync()?))
            })?;
            if state.log.end() - copied_to <= MAX_BYTES_UNDER_LOCK {
                break;
            }
        }
        copy(&mut draft, &state.log, copied_to)?;
        let new = State { log: draft.persist()?, epoch: state.epoch, through, offsets };
        Ok(std::mem::replace(&mut state, new))
    }
}

impl State {
    fn of(log: LogFile, frames: Vec<Frame>) -> anyhow::Result<Self> {
        let mut state = Self { log, epoch: 0, through: 0, offsets: Vec::new() };
        for (offset, frame) in frames {
            let Entry { epoch, record, checkpoint } = Entry::decode(&*frame)?;
            state.epoch = epoch.unwrap_or(state.epoch);
            state.through = checkpoint.map_or(state.through, |it| it.through);
            state.offsets.extend(record.map(|_| offset));
        }
        Ok(state)
    }
}

impl Files {
    /// A new log with the contents of an `archive`, whose snapshot stands for the records up to `through`.
    fn create(&self, through: Index, archive: Archive, epoch: Epoch) -> anyhow::Result<State> {
        let checkpoint = match archive.snapshot {
            Some(snapshot) => self.save_snapshot(through, snapshot)?.0,
            None => Checkpoint { through, ..Checkpoint::default() },
        };
        let image = checkpoint.image.clone();
        let mut draft = self.draft(epoch, checkpoint)?;
        let records = archive.records.into_iter().map(encode_record);
        let offsets = records.map(|record| draft.push(&record)).collect::<anyhow::Result<_>>()?;
        let mut log = draft.persist()?;
        log.sync_name()?;
        self.remove_images(|it| Some(it) != image.as_deref());
        Ok(State { log, epoch, through, offsets })
    }

    /// A new log with its first entry.
    fn draft(&self, epoch: Epoch, checkpoint: Checkpoint) -> anyhow::Result<Draft> {
        let first = Entry { epoch: Some(epoch), record: None, checkpoint: Some(checkpoint) };
        let mut draft = Draft::new(&self.log)?;
        draft.push(&first.encode_to_vec()).map(|_| draft)
    }

    /// Also returns the snapshot's size.
    fn save_snapshot(
        &self,
        through: Index,
        snapshot: impl Snapshot,
    ) -> anyhow::Result<(Checkpoint, u64)> {
        let blank = Checkpoint { through, ..Checkpoint::default() };
        let Some(folder) = &self.images else {
            let snapshot = snapshot.into_bytes();
            let bytes = snapshot.len() as u64;
            return Ok((Checkpoint { snapshot: Some(snapshot), ..blank }, bytes));
        };
        let name = format!("{IMAGE_PREFIX}{:016x}", getrandom::u64()?);
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let pieces = snapshot.pieces().inspect(|piece| digest.update(piece.as_ref()));
        let written = write_pieces_atomically(&folder.join(&name), pieces, 0o600);
        written.and(sync_folder(folder)).context("cannot write an image")?;
        let image_checksum = digest.finalize() as u32;
        Ok((Checkpoint { image: Some(name), image_checksum, ..blank }, digest.get_amount()))
    }

    fn load_snapshot(&self, checkpoint: Checkpoint) -> anyhow::Result<Option<Vec<u8>>> {
        let (Some(folder), Some(name)) = (&self.images, &checkpoint.image) else {
            return Ok(checkpoint.snapshot);
        };
        let path = folder.join(name);
        ensure!(path.exists(), damaged(&path, "it is missing"));
        let image = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let is_intact = checksum(&[&image]) == checkpoint.image_checksum;
        ensure!(is_intact, damaged(&path, "it is truncated or fails its checksum"));
        Ok(Some(image))
    }

    /// Their names and paths.
    fn images(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let entries = self.images.iter().flat_map(fs::read_dir).flatten().flatten();
        entries
            .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
            .filter(|(name, _)| name.starts_with(IMAGE_PREFIX))
    }

    fn remove_images(&self, is_unused: impl Fn(&str) -> bool) {
        for (_, path) in self.images().filter(|(name, _)| is_unused(name)) {
            remove_gradually(&path);
        }
    }

    fn explain(&self, why: anyhow::Error) -> anyhow::Error {
        match why.downcast::<Corrupt>() {
            Ok(why) => damaged(&self.log, why),
            Err(why) => why.context(format!("cannot use {}", self.log.display())),
        }
    }
}

fn encode_record(record: Vec<u8>) -> Vec<u8> {
    Entry { record: Some(record), ..Entry::default() }.encode_to_vec()
}

fn damaged(path: &Path, why: impl fmt::Display) -> anyhow::Error {
    Damaged::new(path, format_args!("{why}; restore a backup with `tenantry restore`")).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataDir;

    fn contents(archive: Archive) -> (Index, Option<Vec<u8>>, Vec<Vec<u8>>) {
        (archive.last, archive.snapshot, archive.records)
    }

    #[tokio::test]
    async fn records_and_their_snapshot_survive_reopening_and_a_restore() {
        for master in [Master::Controller, Master::NameNode] {
            let folder = tempfile::tempdir().unwrap();
            let dir = DataDir::new(folder.path().into());
            let journal = master.open_embedded(&dir).unwrap();
            for record in ["a", "b", "c"] {
                journal.append(record.into()).await.unwrap();
                journal.claim().await.unwrap();
            }
            journal.checkpoint(2, b"ab".to_vec()).await.unwrap();
            drop(journal);

            let read = || master.open_embedded(&dir).unwrap().read(master).unwrap();
            assert_eq!(contents(read()), (3, Some("ab".into()), vec!["c".into()]));
            assert!(Master::restore(read(), &dir, false).is_err());
            assert_eq!(Master::restore(read(), &dir, true).unwrap().len(), 1);
            assert_eq!(contents(read()), (2, Some("ab".into()), vec!["c".into()]));
        }
    }

    #[tokio::test]
    async fn records_that_are_appended_during_checkpoints_are_all_kept() {
        let folder = tempfile::tempdir().unwrap();
        let (dir, master) = (DataDir::new(folder.path().into()), Master::NameNode);
        let journal = master.open_embedded(&dir).unwrap();
        let (record, mut last) = (|index: Index| index.to_le_bytes().repeat(20_000), 0);
        for _ in 0..5 {
            let (through, saver) = (last, journal.clone());
            let saving =
                tokio::spawn(async move { saver.checkpoint(through, b"s".to_vec()).await });
            while !saving.is_finished() && last < through + 200 {
                last += 1;
                journal.append(record(last)).await.unwrap();
            }
            saving.await.unwrap().unwrap();
            let expected = (last, Some("s".into()), (through + 1..=last).map(record).collect());
            for journal in [&journal, &master.open_embedded(&dir).unwrap()] {
                assert!(contents(journal.read(master).unwrap()) == expected);
            }
        }
    }

    #[tokio::test]
    async fn damage_to_the_log_or_the_image_gives_the_right_state_or_names_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let (dir, master) = (DataDir::new(folder.path().into()), Master::NameNode);
        let journal = master.open_embedded(&dir).unwrap();
        for index in 1..=40_u8 {
            journal.append(vec![index; 30]).await.unwrap();
        }
        journal.checkpoint(10, Vec::from_iter(0..=255_u8)).await.unwrap();
        journal.append("last".into()).await.unwrap();
        let expected = contents(journal.read(master).unwrap());
        let files = [journal.0.files.log.clone(), journal.0.files.images().next().unwrap().1];
        drop(journal);

        for file in files {
            let mut bytes = fs::read(&file).unwrap();
            // Most of the reserve, which would only slow this down.
            bytes.truncate(8 << 10);
            let mut refused = 0;
            for damaged in crate::damage::variants(&bytes, 1000).chain([Vec::new()]) {
                fs::write(&file, damaged).unwrap();
                match master.open_embedded(&dir).and_then(|journal| journal.read(master)) {
                    Ok(archive) => assert_eq!(contents(archive), expected),
                    Err(why) => {
                        let names_it = why.to_string().starts_with(file.to_str().unwrap());
                        assert!(names_it && why.is::<Damaged>(), "{why:#}");
                        refused += 1;
                    }
                }
            }
            assert!(refused > 800, "{refused}");
            fs::write(&file, bytes).unwrap();
        }
    }

    #[tokio::test]
    async fn a_name_node_whose_log_is_missing_does_not_start_empty() {
        let folder = tempfile::tempdir().unwrap();
        let dir = DataDir::new(folder.path().into());
        let journal = Master::NameNode.open_embedded(&dir).unwrap();
        journal.checkpoint(0, b"image".to_vec()).await.unwrap();
        fs::remove_file(&journal.0.files.log).unwrap();
        assert!(Master::NameNode.open_embedded(&dir).err().unwrap().is::<Damaged>());
    }
}
