//! A blocking connection, with or without TLS, that one thread can read while another writes.
//!
//! rustls has one state for both directions. So no thread waits for the socket while it holds that.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::{ClientConnection, Connection};

use crate::dial::{self, Server};

/// Clones are the same connection. At most one thread reads it at a time.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    socket: TcpStream,
    session: Option<Mutex<Connection>>,
    /// The records of one write. Its lock keeps them in the order in which they were encrypted.
    outgoing: Mutex<Vec<u8>>,
    keep_waiting: OnceLock<KeepWaiting>,
}

type KeepWaiting = Box<dyn Fn(Duration) -> bool + Send + Sync>;

impl Stream {
    /// Begins to talk to the daemon at `HOST:PORT`, in TLS if this process has credentials.
    pub fn to_daemon(socket: TcpStream, address: &str) -> io::Result<Self> {
        let Some((config, name)) = dial::tls_for(address, Server::Daemon)? else {
            return Ok(Self::new(socket, None));
        };
        let mut session = ClientConnection::new(config, name).map_err(io::Error::other)?;
        session.complete_io(&mut &socket).map_err(dial::explain)?;
        dial::check_server(&session)?;
        Ok(Self::new(socket, Some(session.into())))
    }

    pub(crate) fn new(socket: TcpStream, session: Option<Connection>) -> Self {
        let (session, outgoing) = (session.map(Mutex::new), Mutex::default());
        Self(Arc::new(Shared { socket, session, outgoing, keep_waiting: OnceLock::new() }))
    }

    /// Whenever a read or a write has waited for one more `period`, this asks `keep_waiting`, with
    /// the whole time. If that says no, the call fails and the connection is shut down.
    pub fn on_stall(
        &self,
        period: Duration,
        keep_waiting: impl Fn(Duration) -> bool + Send + Sync + 'static,
    ) -> io::Result<()> {
        self.0.keep_waiting.get_or_init(|| Box::new(keep_waiting));
        self.socket().set_read_timeout(Some(period))?;
        self.socket().set_write_timeout(Some(period))
    }

    fn retry<T>(&self, mut call: impl FnMut(&TcpStream) -> io::Result<T>) -> io::Result<T> {
        let Some(keep_waiting) = self.0.keep_waiting.get() else { return call(self.socket()) };
        let began = Instant::now();
        loop {
            match call(self.socket()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if !keep_waiting(began.elapsed()) {
                        self.socket().shutdown(Shutdown::Both).ok();
                        return Err(error);
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    /// For its options, and to shut it down.
    pub fn socket(&self) -> &TcpStream {
        &self.0.socket
    }

    /// Whether bytes go over the socket as they are, so that the kernel can send them from a file.
    pub fn is_plain(&self) -> bool {
        self.0.session.is_none()
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &self.0.session else { return self.retry(|mut it| it.read(buffer)) };
        loop {
            match session.lock().reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Every message says how long it is, so one that is truncated shows without TLS's close_notify.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                outcome => return outcome,
            }
            self.retry(|socket| socket.peek(&mut [0]))?;
            let mut session = session.lock();
            session.read_tls(&mut self.socket())?;
            session.process_new_packets().map_err(|why| dial::explain(io::Error::other(why)))?;
        }
    }
}

impl Write for Stream {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(data)])
    }

    fn write_vectored(&mut self, data: &[IoSlice]) -> io::Result<usize> {
        let Some(session) = &self.0.session else {
            return self.retry(|mut socket| socket.write_vectored(data));
        };
        let (mut outgoing, mut session) = (self.0.outgoing.lock(), session.lock());
        let taken = session.writer().write_vectored(data)?;
        outgoing.clear();
        while session.wants_write() {
            session.write_tls(&mut *outgoing)?;
        }
        drop(session);
        let mut unsent = &outgoing[..];
        while !unsent.is_empty() {
            match self.retry(|mut socket| socket.write(unsent)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                sent => unsent = &unsent[sent?..],
            }
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket().as_fd()
    }
}
