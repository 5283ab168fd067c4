//! Undoes a network queue whose agent is stuck. That of a dead agent has gone with its socket.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::Context;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use serde::{Deserialize, Serialize};

use crate::netfilter::Queue;

/// Where to find the socket that owns a queue and its rules. No other socket may touch them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkQueue {
    process: i32,
    descriptor: i32,
    /// Tells the socket from whatever has its process ID and descriptor later.
    inode: u64,
    number: u16,
}

impl NetworkQueue {
    pub fn of(queue: &Queue) -> anyhow::Result<Self> {
        Ok(Self {
            process: std::process::id().cast_signed(),
            descriptor: queue.as_fd().as_raw_fd(),
            inode: rustix::fs::fstat(queue)?.st_ino,
            number: queue.number,
        })
    }

    pub fn undo(&self) -> anyhow::Result<()> {
        let link = std::fs::read_link(format!("/proc/{}/fd/{}", self.process, self.descriptor));
        if link.is_ok_and(|link| link.as_os_str() != &*format!("socket:[{}]", self.inode)) {
            return Ok(());
        }
        let process = Pid::from_raw(self.process).context("there is no process 0")?;
        let socket = pidfd_open(process, PidfdFlags::empty())
            .and_then(|process| pidfd_getfd(process, self.descriptor, PidfdGetfdFlags::empty()));
        match socket {
            Ok(socket) if rustix::fs::fstat(&socket)?.st_ino == self.inode => {
                Queue::from_socket(socket, self.number).flush_and_delete()
            }
            Ok(_) | Err(Errno::SRCH | Errno::BADF | Errno::INVAL | Errno::NOENT) => Ok(()),
            Err(error) => Err(error).context("cannot reach the agent's network queue"),
        }
    }
}
