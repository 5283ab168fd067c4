//! As much of each protocol as it takes to send a request and see its reply end.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use super::{Caller, Protocol};

/// A connection that is left hanging for this long fails its test.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A connection that has logged in.
pub struct Connection {
    pub(super) protocol: Protocol,
    stream: BufReader<File>,
    /// The process or thread that serves it alone, as the server numbers it.
    pub task: Option<u32>,
}

impl Connection {
    pub(super) fn open(socket: OwnedFd, caller: &Caller) -> Result<Self> {
        set_socket_timeout(&socket, Timeout::Recv, Some(TIMEOUT))?;
        let stream = BufReader::new(socket.into());
        let mut connection = Self { protocol: caller.protocol, stream, task: None };
        match caller.protocol {
            Protocol::Postgresql => connection.log_in_to_postgresql(caller)?,
            Protocol::Mysql => connection.log_in_to_mysql()?,
            Protocol::Redis | Protocol::Http => {}
        }
        Ok(connection)
    }

    /// Sends a request that must succeed, and returns the first value of its reply, if any.
    #[track_caller]
    pub fn ask(&mut self, request: &str) -> String {
        self.try_ask(request).unwrap_or_else(|error| panic!("{request:.200}: {error:#}"))
    }

    pub(super) fn try_ask(&mut self, request: &str) -> Result<String> {
        match self.protocol {
            Protocol::Postgresql => {
                self.send_postgresql("Q", &format!("{request}\0"))?;
                self.postgresql_reply()
            }
            Protocol::Mysql => {
                self.send_mysql(0, format!("\x03{request}").as_bytes())?;
                self.mysql_reply()
            }
            Protocol::Redis => {
                self.send(format!("{request}\r\n").as_bytes())?;
                let line = self.line()?;
                ensure!(line.starts_with(['+', ':']), "the server said {line:?}");
                Ok(line[1..].into())
            }
            Protocol::Http => {
                let headers = "Host: test\r\nAccept-Encoding: gzip\r\n";
                self.send(format!("GET {request} HTTP/1.1\r\n{headers}\r\n").as_bytes())?;
                self.chunked_reply().map(|()| String::new())
            }
        }
    }

    /// Prepares a statement that has no parameters and no columns.
    pub fn prepare_mysql(&mut self, statement: &str) {
        let sent = self.send_mysql(0, format!("\x16{statement}").as_bytes());
        sent.and_then(|()| self.mysql_packet()).expect("a prepared statement");
    }

    /// Ends the session as MySQL's clients do.
    pub fn quit_mysql(mut self) {
        self.send_mysql(0, b"\x01").expect("an open connection");
    }

    /// Another handle on its socket.
    pub(super) fn socket(&self) -> File {
        self.stream.get_ref().try_clone().expect("a free descriptor")
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.get_mut().write_all(bytes)?)
    }

    fn bytes(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.stream.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.stream.read_line(&mut line)? > 0, "the server has closed the connection");
        Ok(line.trim_end().into())
    }

    fn chunked_reply(&mut self) -> Result<()> {
        let status = self.line()?;
        ensure!(status.starts_with("HTTP/1.1 200"), "the server said {status:?}");
        while !self.line()?.is_empty() {}
        loop {
            let length = usize::from_str_radix(&self.line()?, 16)?;
            self.bytes(length + 2)?;
            if length == 0 {
                return Ok(());
            }
        }
    }

    fn log_in_to_postgresql(&mut self, Caller { role, database, .. }: &Caller) -> Result<()> {
        self.send_postgresql("", &format!("\0\x03\0\0user\0{role}\0database\0{database}\0\0"))?;
        self.postgresql_reply().map(drop)
    }

    fn send_postgresql(&mut self, kind: &str, body: &str) -> Result<()> {
        let length = (body.len() as u32 + 4).to_be_bytes();
        self.send(&[kind.as_bytes(), &length, body.as_bytes()].concat())
    }

    fn postgresql_reply(&mut self) -> Result<String> {
        const PASSWORD_REQUEST: [u8; 4] = [0, 0, 0, 3];
        let mut value = None;
        loop {
            let head = self.bytes(5)?;
            let body = self.bytes(u32::from_be_bytes(head[1..].try_into()?) as usize - 4)?;
            match head[0] {
                b'D' if value.is_none() => value = Some(String::from_utf8_lossy(&body[6..]).into()),
                b'E' => bail!("the server said {:?}", String::from_utf8_lossy(&body)),
                b'K' => self.task = Some(u32::from_be_bytes(body[..4].try_into()?)),
                b'R' if body == PASSWORD_REQUEST => self.send_postgresql("p", "wrong\0")?,
                b'Z' => return Ok(value.unwrap_or_default()),
                _ => {}
            }
        }
    }

    fn log_in_to_mysql(&mut self) -> Result<()> {
        const PROTOCOL_41_AND_SECURE_CONNECTION: u32 = 0x8201;
        const MAX_PACKET: u32 = 1 << 24;
        const UTF8: u8 = 33;
        self.mysql_packet()?;
        let numbers = [PROTOCOL_41_AND_SECURE_CONNECTION, MAX_PACKET].map(u32::to_le_bytes);
        self.send_mysql(1, &[numbers.as_flattened(), &[UTF8], &[0; 23], b"root\0\0"].concat())?;
        self.mysql_packet()?;
        let own = "select tid from information_schema.processlist where id = connection_id()";
        self.task = Some(self.try_ask(own)?.parse()?);
        Ok(())
    }

    fn send_mysql(&mut self, sequence: u8, body: &[u8]) -> Result<()> {
        self.send(&[&body.len().to_le_bytes()[..3], &[sequence], body].concat())
    }

    fn mysql_packet(&mut self) -> Result<Vec<u8>> {
        let head = self.bytes(4)?;
        let body = self.bytes(u32::from_le_bytes([head[0], head[1], head[2], 0]) as usize)?;
        ensure!(body[0] != 0xff, "the server said {:?}", String::from_utf8_lossy(&body));
        Ok(body)
    }

    /// Either OK, or columns and then rows, with an end marker after each.
    fn mysql_reply(&mut self) -> Result<String> {
        const END: u8 = 0xfe;
        if self.mysql_packet()?[0] == 0 {
            return Ok(String::new());
        }
        while self.mysql_packet()?[0] != END {}
        let mut value = None;
        loop {
            let row = self.mysql_packet()?;
            if row[0] == END {
                return value.context("no rows");
            }
            value.get_or_insert_with(|| String::from_utf8_lossy(&row[1..]).into());
        }
    }
}
