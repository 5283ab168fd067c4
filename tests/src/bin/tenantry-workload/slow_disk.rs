//! A FUSE file system with one file in memory, which is as slow as a spinning disk and, like one,
//! does one thing at a time.

use std::ffi::OsStr;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use fuser::consts::{FOPEN_DIRECT_IO, FUSE_ASYNC_DIO};
use fuser::*;

const BYTES: usize = 256 << 20;
const SEEK: Duration = Duration::from_millis(2);
const PER_BYTE: Duration = Duration::from_nanos(10);
const FILE: u64 = 2;
const FOR_EVER: Duration = Duration::from_secs(86_400);

struct SlowDisk(Vec<u8>);

/// Serves it until it is unmounted. The file answers to any name.
pub fn serve(mount: &Path) -> std::io::Result<()> {
    mount2(SlowDisk(vec![0; BYTES]), mount, &[MountOption::AllowOther])
}

fn attributes(ino: u64) -> FileAttr {
    FileAttr {
        ino,
        size: BYTES as u64,
        blocks: BYTES as u64 / 512,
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

impl SlowDisk {
    fn reach(&mut self, offset: i64, length: usize) -> &mut [u8] {
        sleep(SEEK + PER_BYTE * length as u32);
        let start = BYTES.min(offset as usize);
        &mut self.0[start..BYTES.min(start + length)]
    }
}

impl Filesystem for SlowDisk {
    /// With these, every request waits in our one queue, and not in a thread of the loop device.
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> Result<(), i32> {
        config.add_capabilities(FUSE_ASYNC_DIO).ok();
        config.set_max_background(1024).ok();
        Ok(())
    }

    fn lookup(&mut self, _: &Request, _: u64, _: &OsStr, reply: ReplyEntry) {
        reply.entry(&FOR_EVER, &attributes(FILE), 0);
    }

    fn getattr(&mut self, _: &Request, ino: u64, _: Option<u64>, reply: ReplyAttr) {
        reply.attr(&FOR_EVER, &attributes(ino));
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
        reply.data(self.reach(offset, size as usize));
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
        let place = self.reach(offset, data.len());
        place.copy_from_slice(&data[..place.len()]);
        reply.written(place.len() as u32);
    }
}
