//! The Unix socket to the agent.

use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use prost::Message;
use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};
use tenantry_meter_link::messages::{
    self, DaemonMessage, DesiredState, Hello, MAX_DOWN_BYTES, Update,
};
use tenantry_meter_link::{CounterMap, VERSION};
use tenantry_model::Label;

/// The limits of an agent that has said nothing for this long lapse.
const LEASE: Duration = Duration::from_secs(8);

pub struct Connection(UnixStream);

impl Connection {
    /// Connects, and waits for the first desired state and the counter map.
    pub fn open(socket: &Path, name: &Label) -> io::Result<(Self, DesiredState, Arc<CounterMap>)> {
        let connection = Self(connect(socket)?);
        // rustix cannot express the process ID 0 of a peer outside our PID namespace.
        let agent = getsockopt(&connection.0, PeerCredentials)?.uid();
        if agent != 0 && agent != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("user {agent} listens there, not root")));
        }
        connection.0.set_read_timeout(Some(LEASE))?;
        connection.0.set_write_timeout(Some(LEASE))?;
        let mut hello = Vec::new();
        messages::encode(&Hello { version: VERSION, name: name.to_string() }, &mut hello);
        // An agent that refuses us hangs up at once, but its reason is still there to be read.
        connection.write(&hello).ok();

        let (first, map) = connection.receive_counter_map().map_err(explain)?;
        let desired = connection.read_desired_state(&[first])?;
        if let Some(error) = desired.error {
            return Err(io::Error::other(error));
        }
        let map = map.ok_or_else(|| io::Error::other("its counter map did not arrive"))?;
        Ok((connection, desired, CounterMap::map(map.as_fd())?))
    }

    pub fn receive(&self) -> io::Result<DesiredState> {
        self.read_desired_state(&[])
    }

    pub fn send(&self, updates: impl IntoIterator<Item = Update>) -> io::Result<()> {
        let mut buffer = Vec::new();
        updates
            .into_iter()
            .for_each(|one| messages::encode(&DaemonMessage { update: Some(one) }, &mut buffer));
        self.write(&buffer)
    }

    pub fn close(&self) {
        self.0.shutdown(Shutdown::Both).ok();
    }

    /// The first byte from the agent, and the descriptor that comes with it.
    fn receive_counter_map(&self) -> io::Result<(u8, Option<OwnedFd>)> {
        let (mut first, mut space) =
            ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        retry_on_intr(|| {
            let data = &mut [IoSliceMut::new(&mut first)];
            rustix::net::recvmsg(&self.0, data, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let map = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok((first[0], map))
    }

    /// `begun` is what has been read of the message already.
    fn read_desired_state(&self, begun: &[u8]) -> io::Result<DesiredState> {
        let (mut stream, mut prefix) = (begun.chain(&self.0), [0; 4]);
        stream.read_exact(&mut prefix).map_err(explain)?;
        let mut message = vec![0; messages::length(prefix, MAX_DOWN_BYTES)?];
        stream.read_exact(&mut message).map_err(explain)?;
        Ok(DesiredState::decode(&*message)?)
    }

    /// Without the SIGPIPE that a plain write could bring on a program that has not turned it off.
    fn write(&self, mut data: &[u8]) -> io::Result<()> {
        while !data.is_empty() {
            data =
                &data[retry_on_intr(|| rustix::net::send(&self.0, data, SendFlags::NOSIGNAL))?..];
        }
        Ok(())
    }
}

/// Goes through a descriptor of the folder, since a socket's address holds only 107 bytes.
fn connect(socket: &Path) -> io::Result<UnixStream> {
    let socket = std::path::absolute(socket)?;
    let folder = File::open(socket.parent().unwrap_or(&socket))?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
    UnixStream::connect(short.join(socket.file_name().unwrap_or_default())).map_err(explain)
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::PermissionDenied => {
            io::Error::other(messages::untrusted(rustix::process::geteuid().as_raw()))
        }
        ErrorKind::WouldBlock => io::Error::other(format!("it has been silent for {LEASE:?}")),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
            io::Error::other("the connection was closed")
        }
        _ => error,
    }
}
