//! Unmodified programs that write to a disk, each in a way of its own.

use std::path::Path;
use std::process::Command;

use crate::{Cgroup, Disk, NOBODY, Run, in_guest, sh};

/// A program, and a short run of its usual work.
#[derive(Clone, Copy, Debug)]
pub enum Writer {
    /// pgbench's transactions, and a checkpoint.
    Postgresql,
    /// Small updates of a large table, with a rollback journal and then with a write-ahead log.
    Sqlite,
    /// Writes to an append-only file, which is rewritten on the way.
    Redis,
    /// A copy of many files, and an update in place of a large one.
    Rsync,
}

impl Writer {
    /// All four.
    pub const ALL: [Self; 4] = [Self::Postgresql, Self::Sqlite, Self::Redis, Self::Rsync];

    /// A name for its workflow.
    pub fn name(self) -> &'static str {
        ["postgresql", "sqlite", "redis", "rsync"][self as usize]
    }

    /// Gives it data on `disk`, which stays in the page cache. `home` is a folder on another disk.
    pub fn prepare(self, disk: &Disk, home: &Path) {
        let script = match self {
            Self::Postgresql => {
                "$unprivileged initdb --no-sync --no-locale --auth=trust --username=postgres pg"
            }
            Self::Sqlite => {
                "sqlite3 \"$home/db\" 'create table t as
                     select value as id, randomblob(1000) as data from generate_series(1, 16000)'
                 dd if=\"$home/db\" of=db bs=1M"
            }
            Self::Redis => "mkdir redis",
            Self::Rsync => {
                "mkdir -p copy \"$home/tree\"; dd if=/dev/zero of=copy/large bs=1M count=16
                 cp copy/large \"$home/tree\"; cd \"$home/tree\"
                 head -c 12M /dev/urandom | split --bytes=100000
                 for at in 1 5 9 13; do
                     dd if=xaa of=large bs=1M seek=$at conv=notrunc
                 done"
            }
        };
        on_disk(sh(script), disk, home).ok();
        disk.sync_metadata();
    }

    /// Does its work in `cgroup`, and returns the bytes that the device has written for it.
    pub fn run(self, cgroup: &Cgroup, disk: &Disk, home: &Path) -> f64 {
        let script = match self {
            Self::Postgresql => {
                "$unprivileged postgres -D pg -k \"$home\" -c listen_addresses= &
                 export PGHOST=\"$home\" PGUSER=postgres
                 timeout 100 sh -c 'until psql -c select; do sleep 0.1; done'
                 pgbench --initialize; psql -c checkpoint; pgbench --client=2 --transactions=$iterations
                 kill -INT $!; wait $!"
            }
            Self::Sqlite => {
                "for mode in delete wal; do
                     seq 1 37 $((iterations * 37)) | sed -e \"1i pragma journal_mode = $mode;\" \
                         -e 's/.*/update t set data = randomblob(1000) where rowid = &;/' | sqlite3 db
                 done"
            }
            Self::Redis => {
                "socket=\"$home/redis.sock\"
                 redis-server --dir redis --port 0 --unixsocket \"$socket\" --save '' \
                     --appendonly yes --appendfsync always &
                 timeout 100 sh -c 'until redis-cli -s \"$0\" ping; do sleep 0.1; done' \"$socket\"
                 set=\"-t set -r 100000 -d 1000 -c 8 -n $((iterations * 10))\"
                 redis-benchmark -s \"$socket\" $set; redis-cli -s \"$socket\" bgrewriteaof
                 redis-cli -s \"$socket\" config set appendfsync everysec
                 redis-benchmark -s \"$socket\" $set; kill $!; wait $!"
            }
            Self::Rsync => {
                "rsync --recursive --ignore-times --inplace --no-whole-file \"$home/tree/\" copy"
            }
        };
        let before = disk.totals().written;
        on_disk(cgroup.sh(script), disk, home).ok();
        disk.sync();
        disk.totals().written - before
    }
}

fn on_disk(mut script: Command, disk: &Disk, home: &Path) -> Command {
    script.current_dir(&disk.mount).env("home", home);
    script.env("iterations", if in_guest() { "100" } else { "300" });
    // PostgreSQL will not run as root. This way it seems not to.
    script.env("unprivileged", format!("unshare --map-user={NOBODY}"));
    script
}
