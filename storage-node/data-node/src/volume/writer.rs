//! Writing a replica: a new one, or one that is taken over under a new stamp.

use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;
use tenantry_hdfs::wire::Block;
use tenantry_hdfs::{Kind, Result, Scheme, bail};

use super::cache::WriteBehind;
use super::files::{Files, Name, Phase, Watermark};
use super::reader::Snapshot;
use super::{Progress, Replica, Slot, Volume, cache};

/// The name node grants blocks by the space that was left at the last heartbeat.
const CHECK_SPACE_EVERY: u64 = 1 << 20;

/// The one writer of a replica, until another comes.
pub struct Writer<'a> {
    volume: &'a Volume,
    slot: Arc<Slot>,
    epoch: u64,
    files: Files,
    write_behind: WriteBehind,
}

impl Volume {
    /// Starts a replica. It can replace only an earlier attempt that got nowhere.
    pub fn create(&self, block: &Block, scheme: Scheme) -> Result<Writer<'_>> {
        Writer::begin(
            self,
            self.slot_or_insert(block.id),
            Name { block: block.id, stamp: block.stamp, phase: Phase::New },
            scheme,
        )
    }

    /// Takes over a replica whose length is one of `lengths`.
    pub fn reopen(
        &self,
        block: &Block,
        new_stamp: u64,
        lengths: RangeInclusive<u64>,
    ) -> Result<Writer<'_>> {
        let slot = self.slot(block.id)?;
        let mut replica = slot.replica.lock();
        replica.check(block)?;
        if new_stamp < replica.name.stamp.max(replica.fence) {
            bail!(Kind::NoLease, "block {} has been taken over", block.id);
        } else if !lengths.contains(&replica.length) {
            let (has, least) = (replica.length, lengths.start());
            bail!(Kind::Io, "block {} has {has} bytes here, not {least}", block.id);
        }
        let files =
            self.resume(&mut replica, new_stamp).map_err(|why| self.on_error(&mut replica, why))?;
        slot.acknowledged.store(*lengths.start(), Ordering::Relaxed);
        let (epoch, write_behind) = (replica.epoch, WriteBehind::new(block.id, replica.length));
        drop(replica);
        Ok(Writer { volume: self, slot, epoch, files, write_behind })
    }

    /// Finalizes a replica under recovery at the length of `block`, under a new stamp.
    pub fn update_replica(&self, block: &Block, new_stamp: u64) -> Result<u64> {
        let mut writer = self.reopen(block, new_stamp, block.length()..=u64::MAX)?;
        writer.truncate(block.length())?;
        writer.finish()
    }

    fn resume(&self, replica: &mut Replica, stamp: u64) -> Result<Files> {
        let files = Files::open(&self.root, replica.name, true)?;
        let progress = match replica.progress.take() {
            Some(progress) => progress,
            None => Box::new(self.progress_of(replica, files.header()?.synced)?),
        };
        let phase = if replica.name.phase == Phase::New { Phase::New } else { Phase::Open };
        let renamed = replica.name.change(&self.root, stamp, phase);
        replica.epoch += 1;
        replica.progress = (!replica.name.is_finished())
            .then(|| Box::new(Progress { is_salvaged: false, ..*progress }));
        renamed?;
        replica.name.sync(&self.root)?;
        Ok(files)
    }

    /// The last chunk is checked, lest its next checksum cover up damage.
    fn progress_of(&self, replica: &Replica, mark: Watermark) -> Result<Progress> {
        if mark.length() != replica.length {
            bail!(Kind::Checksum, "its length has changed since it was finished");
        }
        let mut snapshot = Snapshot::take(self, replica)?;
        let scheme = snapshot.scheme;
        let tail = snapshot.read(scheme.chunk_start(replica.length)..replica.length)?.1.to_vec();
        Ok(Progress { scheme, mark, tail, is_salvaged: false })
    }
}

impl<'a> Writer<'a> {
    pub(super) fn begin(
        volume: &'a Volume,
        slot: Arc<Slot>,
        name: Name,
        scheme: Scheme,
    ) -> Result<Self> {
        let mut replica = slot.replica.lock();
        if name.phase == Phase::New {
            let is_leftover =
                replica.length == 0 && !replica.is_corrupt && replica.name.stamp < name.stamp;
            let is_free = (replica.is_gone || is_leftover) && replica.fence <= name.stamp;
            if !is_free || !volume.is_listed(name.block, &slot) {
                return Err(replica.exists_error());
            } else if !replica.is_gone {
                replica.name.remove(&volume.root)?;
            }
        }
        let progress =
            Progress { scheme, mark: Watermark::default(), tail: Vec::new(), is_salvaged: false };
        replica.reset(name, 0, Some(Box::new(progress)));
        slot.acknowledged.store(0, Ordering::Relaxed);
        let files = Files::create(&volume.root, name, scheme)
            .inspect_err(|_| _ = volume.discard(&slot, &mut replica))?;
        let epoch = replica.epoch;
        drop(replica);
        Ok(Self { volume, slot, epoch, files, write_behind: WriteBehind::new(name.block, 0) })
    }

    /// A way to say, from any thread, how much the whole pipeline has.
    pub fn acknowledger(&self) -> impl Fn(u64) + Send + Sync + use<> {
        let slot = self.slot.clone();
        move |length| _ = slot.acknowledged.fetch_max(length, Ordering::Relaxed)
    }

    /// Adds what is new in `data`, whose `sums` are checked. A flush or a recovery resends its start.
    pub fn write(&mut self, offset: u64, data: &[u8], sums: &[u8], scheme: Scheme) -> Result<()> {
        let mut replica = self.lock()?;
        let length = replica.length;
        let Some(known) = length.checked_sub(offset) else {
            bail!(Kind::Io, "a packet starts at {offset}, past the end at {length}");
        };
        let Some(new) = data.get(known as usize..).filter(|new| !new.is_empty()) else {
            return Ok(());
        };
        let is_due = length.next_multiple_of(CHECK_SPACE_EVERY) < length + new.len() as u64;
        if is_due && self.volume.space()?.1 == 0 {
            bail!(Kind::Io, "its disk has no space left but the daemons' reserve");
        }
        let progress = replica.progress.as_mut().expect("an open replica");
        let (own, mark) = (progress.scheme, progress.mark.after(new));

        self.files.data.write_all_at(new, length)?;
        if known == 0 && progress.tail.is_empty() && scheme == own {
            self.files.write_sums(sums, own, length)?;
            self.files.mark_written(mark)?;
            progress.tail.extend(&new[own.chunk_start(new.len() as u64) as usize..]);
        } else {
            let mut chunks = [&progress.tail, new].concat();
            self.files.write_sums_of(&chunks, own, own.chunk_start(length))?;
            self.files.mark_written(mark)?;
            progress.tail = chunks.split_off(own.chunk_start(chunks.len() as u64) as usize);
        }
        progress.mark = mark;
        replica.length = mark.length();
        // Readers need not wait for the disk too.
        drop(replica);
        Ok(self.write_behind.advance(&self.files.data, mark.length())?)
    }

    /// Makes all that has been written durable.
    pub fn sync(&mut self) -> Result<()> {
        let (mut replica, root) = (self.lock()?, &self.volume.root);
        self.files.sync(replica.progress.as_ref().expect("an open replica").mark)?;
        if let Name { stamp, phase: Phase::New, .. } = replica.name {
            replica.name.change(root, stamp, Phase::Open)?;
            replica.name.sync(root)?;
        }
        Ok(())
    }

    /// Ends a copy that is to stay open.
    pub fn install_open(&mut self) -> Result<u64> {
        self.sync()?;
        self.volume.install(&mut *self.lock()?, Phase::Open)
    }

    /// Makes it durable and finished. Returns the change's sequence number.
    pub fn finish(&mut self) -> Result<u64> {
        let (mut replica, root) = (self.lock()?, &self.volume.root);
        let Progress { scheme, mark, tail, .. } =
            replica.progress.as_deref().expect("an open replica");
        // A failed write or a truncation may have left bytes and checksums beyond the mark.
        self.files.write_sums_of(tail, *scheme, scheme.chunk_start(mark.length()))?;
        self.files.truncate(*scheme, mark.length())?;
        self.files.sync(*mark)?;

        let Name { stamp, phase, .. } = replica.name;
        if let Phase::Incoming(_) = phase {
            return self.volume.install(&mut replica, Phase::Finished);
        }
        replica.name.change(root, stamp, Phase::Finished)?;
        (replica.progress, replica.epoch) = (None, replica.epoch + 1);
        replica.name.sync(root)?;
        Ok(self.volume.report(&mut replica))
    }

    fn truncate(&mut self, length: u64) -> Result<()> {
        let mut replica = self.lock()?;
        if length == replica.length {
            return Ok(());
        }
        let shortened = Snapshot::take(self.volume, &replica).and_then(|mut snapshot| {
            let (scheme, mut mark, mut tail) = (snapshot.scheme, Watermark::default(), Vec::new());
            for piece in snapshot.pieces(0..length) {
                let data = &snapshot.read(piece.clone())?.1
                    [..(piece.end.min(length) - piece.start) as usize];
                (mark, tail) = (
                    mark.after(data),
                    data[scheme.chunk_start(data.len() as u64) as usize..].into(),
                );
            }
            Ok(Progress { scheme, mark, tail, is_salvaged: false })
        });
        let progress = shortened.map_err(|why| self.volume.on_error(&mut replica, why))?;
        // The marks move before the data goes, so that they hold whenever the power fails.
        self.files.sync(progress.mark)?;
        (replica.length, replica.progress) = (length, Some(Box::new(progress)));
        // Readers from before must not take the truncation for damage.
        replica.epoch += 1;
        drop(replica);
        self.epoch += 1;
        Ok(())
    }

    fn lock(&self) -> Result<MutexGuard<'_, Replica>> {
        let replica = Some(self.slot.replica.lock()).filter(|replica| replica.epoch == self.epoch);
        replica.ok_or_else(|| Kind::NoLease.because("the block has been taken over or removed"))
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if self.volume.drops_cache {
            cache::drop_pages(&self.files.data);
        }
        match self.lock() {
            Ok(copy) if matches!(copy.name.phase, Phase::Incoming(_)) => {
                _ = copy.name.remove(&self.volume.root)
            }
            Ok(mut replica) => _ = self.volume.report(&mut replica),
            Err(_) => {}
        }
    }
}
