//! A netfilter queue in one network namespace, and the rules that feed it.
//!
//! A queued packet stays in the kernel with its socket, route and connection tracking, and goes on
//! from where it stopped. One netlink socket owns both the queue and the rules, so the kernel
//! removes them when the agent dies.

mod namespace;
mod netlink;
mod nfqueue;
mod nftables;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Context;
use rustix::io::Errno;
use tenantry_probes::Matches;

pub use self::namespace::Namespace;
use self::netlink::Socket;
pub use self::nfqueue::{QueuedPacket, Verdict};

/// Other programs tend to take low numbers.
const NUMBERS: std::ops::RangeFrom<u16> = 0x8000..;
const ATTEMPTS: usize = 8;

pub struct Queue {
    socket: Socket,
    pub number: u16,
}

impl Queue {
    /// A queue that no rule feeds yet.
    pub fn bind(namespace: &Namespace) -> anyhow::Result<Self> {
        Self::bind_on(namespace.run(Socket::open)??)
    }

    fn bind_on(socket: Socket) -> anyhow::Result<Self> {
        let mut attempts = 1..;
        loop {
            let number = fastrand::u16(NUMBERS);
            match socket.request(&nfqueue::bind(number)) {
                Ok(()) => return Ok(Self { socket, number }),
                // Somebody else has that number.
                Err(Errno::PERM | Errno::BUSY) if attempts.next() < Some(ATTEMPTS) => {}
                Err(error) => {
                    return Err(error).context("the kernel refused a queue (nfnetlink_queue)");
                }
            }
        }
    }

    /// A second handle on a queue of some process.
    pub fn from_socket(socket: OwnedFd, number: u16) -> Self {
        Self { socket: Socket(socket), number }
    }

    /// Whether the kernel has all that a queue needs. It loads the modules, and changes nothing.
    pub fn check_support(matches: &Matches) -> anyhow::Result<()> {
        let queue = Self::bind_on(Socket::open()?)?;
        queue.socket.request(&nftables::dry_run(queue.number, matches)).context(REFUSED_RULES)
    }

    pub fn add_rules(&self, matches: &Matches) -> anyhow::Result<()> {
        self.socket.request(&nftables::create(self.number, matches)).context(REFUSED_RULES)
    }

    /// Lets every packet go, and removes the rules. It does not read the socket, since another
    /// thread or process may.
    pub fn flush_and_delete(&self) -> anyhow::Result<()> {
        // In this order, since the kernel drops what is queued when a hook goes.
        self.socket
            .send(&nfqueue::accept_all(self.number))
            .and_then(|()| self.socket.send(&nftables::delete(self.number)))
            .context("cannot remove a network queue")
    }

    /// The next message, if it is a packet. The others are errors about verdicts for packets that
    /// the kernel had dropped already.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<QueuedPacket<'a>> {
        let length = self.socket.receive(buffer).ok()?;
        QueuedPacket::parse(&buffer[..length])
    }

    /// Accepted packets have passed through the rest of the stack when this returns.
    pub fn send_verdicts(&self, verdicts: impl Iterator<Item = Verdict>) -> Result<(), Errno> {
        let messages = verdicts.map(|verdict| nfqueue::verdict(self.number, verdict));
        self.socket.send(&messages.collect::<Vec<_>>())
    }
}

const REFUSED_RULES: &str =
    "the kernel refused the queue's rules (nf_tables, nft_compat, xt_bpf and xt_NFQUEUE)";

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.0.as_fd()
    }
}
