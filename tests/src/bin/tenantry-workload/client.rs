//! A client that sends requests at a steady rate, and prints when each reply came and how long it took.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread::{self, sleep};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

#[derive(Clone, Copy, ValueEnum)]
enum Protocol {
    /// A line for a line, as Redis and an echo server do it
    Lines,
    Postgresql,
    /// A GET of this path, whose reply ends with the line `ok`
    Http,
}

#[derive(Args)]
pub struct Client {
    protocol: Protocol,
    address: String,
    connections: u32,
    /// On all connections together
    per_second: f64,
    /// In it, `{}` is the number of the connection
    request: String,
}

impl Client {
    pub fn run(&self) -> Result<()> {
        thread::scope(|threads| {
            let all: Vec<_> = (0..self.connections)
                .map(|number| threads.spawn(move || self.run_connection(number)))
                .collect();
            all.into_iter().try_for_each(|one| one.join().expect("no panic"))
        })
    }

    fn run_connection(&self, number: u32) -> Result<()> {
        let mut server = BufReader::new(TcpStream::connect(&self.address)?);
        server.get_ref().set_nodelay(true)?;
        let request = self.request.replace("{}", &number.to_string());
        let request = match self.protocol {
            Protocol::Lines => format!("{request}\r\n").into(),
            Protocol::Http => format!("GET {request} HTTP/1.1\r\nHost: test\r\n\r\n").into(),
            Protocol::Postgresql => {
                self.exchange(&mut server, &framed(b"", b"\0\x03\0\0user\0postgres\0\0"))?;
                framed(b"Q", format!("{request}\0").as_bytes())
            }
        };
        // At random moments, so as not to fall into step with a timer of the kernel's.
        let mut random = fastrand::Rng::with_seed(number.into());
        let mut due = Instant::now();
        loop {
            let pause = 2.0 * random.f64() * f64::from(self.connections) / self.per_second;
            due = (due + Duration::from_secs_f64(pause)).max(Instant::now());
            sleep(due.saturating_duration_since(Instant::now()));
            let sent = Instant::now();
            self.exchange(&mut server, &request)?;
            let took = sent.elapsed().as_secs_f64();
            println!("{} {took}", UNIX_EPOCH.elapsed()?.as_secs_f64());
        }
    }

    fn exchange(&self, server: &mut BufReader<TcpStream>, request: &[u8]) -> Result<()> {
        server.get_mut().write_all(request)?;
        if let Protocol::Lines = self.protocol {
            let mut line = String::new();
            server.read_line(&mut line)?;
            ensure!(!line.is_empty() && !line.starts_with('-'), "the server said {line:?}");
            return Ok(());
        }
        if let Protocol::Http = self.protocol {
            let mut reply = String::new();
            while !reply.ends_with("\nok\n") {
                let is_open = server.read_line(&mut reply)? > 0;
                ensure!(is_open && reply.starts_with("HTTP/1.1 200"), "the server said {reply:?}");
            }
            return Ok(());
        }
        // Messages have a kind and a length, and the one of kind Z says that the server is ready.
        let mut head = [0; 5];
        while head[0] != b'Z' {
            server.read_exact(&mut head)?;
            let mut body = vec![0; u32::from_be_bytes(head[1..].try_into()?) as usize - 4];
            server.read_exact(&mut body)?;
            ensure!(head[0] != b'E', "the server said {:?}", String::from_utf8_lossy(&body));
        }
        Ok(())
    }
}

fn framed(kind: &[u8], body: &[u8]) -> Vec<u8> {
    [kind, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}
