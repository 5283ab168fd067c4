//! A stream that says whose bytes it carries.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Wire;

/// A blocking or async stream whose bytes are charged to the workflow that reads or writes them,
/// with that workflow's part of the headers. Any number of workflows can use it in turn.
///
/// A buffer on top would read ahead for whoever comes next. With one, use a [`Wire`] in place of this.
///
/// ```
/// use std::io::Write;
/// use std::net::{TcpListener, TcpStream};
/// use tenantry_meter::{Socket, Workflow};
///
/// # let listener = TcpListener::bind("127.0.0.1:0")?;
/// let mut pooled = Socket::new(TcpStream::connect(listener.local_addr()?)?)?;
/// Workflow::new("etl")?.scope(|| pooled.write_all(b"one request"))?;
/// Workflow::new("web")?.scope(|| pooled.write_all(b"another"))?;
/// # anyhow::Ok(())
/// ```
pub struct Socket<S> {
    stream: S,
    wire: Wire,
    /// Not where a layer above knows better whose the bytes are.
    records_bytes: bool,
}

impl<S: AsFd> Socket<S> {
    /// Wraps a connected socket.
    pub fn new(stream: S) -> io::Result<Self> {
        Ok(Self { wire: Wire::of(&stream)?, stream, records_bytes: true })
    }

    pub(super) fn without_recording(stream: S) -> io::Result<Self> {
        Ok(Self { records_bytes: false, ..Self::new(stream)? })
    }
}

impl<S> Socket<S> {
    /// Its byte accounting.
    pub fn wire(&self) -> &Wire {
        &self.wire
    }

    /// The stream itself.
    pub fn get_ref(&self) -> &S {
        &self.stream
    }

    fn note(&self, note: fn(&Wire, usize), outcome: io::Result<usize>) -> io::Result<usize> {
        outcome.inspect(|bytes| {
            _ = (self.records_bytes && *bytes > 0).then(|| note(&self.wire, *bytes))
        })
    }
}

impl<S: AsFd> AsFd for Socket<S> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl<S: Read> Read for Socket<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = self.stream.read(buffer);
        self.note(Wire::received, outcome)
    }
}

impl<S: Write> Write for Socket<S> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let outcome = self.stream.write(data);
        self.note(Wire::sent, outcome)
    }

    fn write_vectored(&mut self, data: &[IoSlice]) -> io::Result<usize> {
        let outcome = self.stream.write_vectored(data);
        self.note(Wire::sent, outcome)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        Poll::Ready(self.note(Wire::received, Ok(buffer.filled().len() - before)).map(drop))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, data).map(|sent| self.note(Wire::sent, sent))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(context, data);
        outcome.map(|sent| self.note(Wire::sent, sent))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
