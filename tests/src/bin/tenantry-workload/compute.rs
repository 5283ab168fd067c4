//! An HTTP server with a thread for each connection, which computes and may read for each request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::metered::Direct;
use crate::work_for;

#[derive(Args)]
pub struct Compute {
    /// HOST:PORT, or unix:PATH
    address: String,
    /// Of CPU time, for each request
    milliseconds: f64,
    /// A file of 16 MiB, of which each request reads a block
    file: Option<PathBuf>,
}

impl Compute {
    pub fn run(&self) -> Result<()> {
        match self.address.strip_prefix("unix:") {
            Some(path) => self.serve(UnixListener::bind(path)?.incoming()),
            None => self.serve(TcpListener::bind(&self.address)?.incoming()),
        }
    }

    fn serve<S: Read + Write + Send>(
        &self,
        clients: impl Iterator<Item = std::io::Result<S>>,
    ) -> Result<()> {
        let file = self.file.as_deref().map(Direct::open).transpose()?;
        thread::scope(|threads| {
            for client in clients {
                let (client, file) = (client?, file.as_ref());
                threads.spawn(move || self.serve_connection(BufReader::new(client), file));
            }
            Ok(())
        })
    }

    fn serve_connection(
        &self,
        mut client: BufReader<impl Read + Write>,
        file: Option<&Direct>,
    ) -> Result<()> {
        let (mut line, mut is_last) = (String::new(), false);
        while client.read_line(&mut line)? > 0 {
            is_last |= line.ends_with("HTTP/1.0\r\n");
            if line == "\r\n" {
                work_for(Duration::from_secs_f64(self.milliseconds / 1e3));
                file.iter().try_for_each(|file| file.read(fastrand::u64(..256)))?;
                client.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n")?;
                if is_last {
                    break;
                }
            }
            line.clear();
        }
        Ok(())
    }
}
