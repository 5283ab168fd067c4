//! A FUSE file system with one file in memory, to be used as a disk. It does one thing at a time.

use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use fuser::consts::{FOPEN_DIRECT_IO, FUSE_ASYNC_DIO};
use fuser::*;

use crate::disk_model::DiskModel;

const FILE: u64 = 2;
const FOR_EVER: Duration = Duration::from_secs(86_400);

struct Disk<M> {
    image: Vec<u8>,
    model: M,
}

/// Serves it until it is unmounted. The file is called `image`.
pub fn serve(mount: &Path, model: impl DiskModel) -> std::io::Result<()> {
    mount2(Disk { image: vec![0; model.bytes()], model }, mount, &[MountOption::AllowOther])
}

fn attributes(ino: u64, bytes: usize) -> FileAttr {
    FileAttr {
        ino,
        size: bytes as u64,
        blocks: bytes as u64 / 512,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: if ino == FILE { FileType::RegularFile } else { FileType::Directory },
        perm: 0o700,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        blksize: 4096,
        flags: 0,
    }
}

impl<M: DiskModel> Disk<M> {
    fn access(&mut self, offset: i64, length: usize, data: Option<&[u8]>) -> &mut [u8] {
        let end = self.image.len();
        let place = end.min(offset as usize)..end.min(offset as usize + length);
        self.model.access(&self.image, place.clone(), data);
        &mut self.image[place]
    }
}

impl<M: DiskModel> Filesystem for Disk<M> {
    /// With these, every request waits in our one queue, and not in a thread of the loop device.
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> Result<(), i32> {
        config.add_capabilities(FUSE_ASYNC_DIO).ok();
        config.set_max_background(1024).ok();
        Ok(())
    }

    fn lookup(&mut self, _: &Request, _: u64, name: &OsStr, reply: ReplyEntry) {
        if name == "image" {
            return reply.entry(&FOR_EVER, &attributes(FILE, self.image.len()), 0);
        }
        self.model.on_command(&mut self.image, &name.to_string_lossy());
        reply.error(rustix::io::Errno::NOENT.raw_os_error());
    }

    fn fsync(&mut self, _: &Request, _: u64, _: u64, _: bool, reply: ReplyEmpty) {
        // After ENOSYS the kernel sends no more flushes.
        match self.model.flush() {
            true => reply.ok(),
            false => reply.error(rustix::io::Errno::NOSYS.raw_os_error()),
        }
    }

    fn getattr(&mut self, _: &Request, ino: u64, _: Option<u64>, reply: ReplyAttr) {
        reply.attr(&FOR_EVER, &attributes(ino, self.image.len()));
    }

    fn open(&mut self, _: &Request, _: u64, _: i32, reply: ReplyOpen) {
        reply.opened(0, FOPEN_DIRECT_IO);
    }

    fn read(
        &mut self,
        _: &Request,
        _: u64,
        _: u64,
        offset: i64,
        size: u32,
        _: i32,
        _: Option<u64>,
        reply: ReplyData,
    ) {
        reply.data(self.access(offset, size as usize, None));
    }

    fn write(
        &mut self,
        _: &Request,
        _: u64,
        _: u64,
        offset: i64,
        data: &[u8],
        _: u32,
        _: i32,
        _: Option<u64>,
        reply: ReplyWrite,
    ) {
        let place = self.access(offset, data.len(), Some(data));
        place.copy_from_slice(&data[..place.len()]);
        reply.written(place.len() as u32);
    }
}
