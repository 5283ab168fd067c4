//! Bulk transfers with small requests and DNS lookups beside them, as the applications see them.
//!
//! It is both ends. A socket keeps the cgroup and the namespace that it was made in, so the
//! servers' are made first, and then the process moves to the clients' cgroup.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

static PIECE: [u8; 1 << 16] = [0; _];
const REQUEST_BYTES: usize = 200;
const REQUEST_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Transfer {
    /// The clients'
    cgroup: PathBuf,
    /// The servers' network namespace
    namespace: PathBuf,
    /// The servers', which /etc/resolv.conf must name too
    address: IpAddr,
    connections: usize,
    warm_up_seconds: f64,
    seconds: f64,
    /// The clients receive the bulk, rather than send it
    #[arg(long)]
    inbound: bool,
    /// Make no small requests and no lookups
    #[arg(long)]
    bulk_only: bool,
}

impl Transfer {
    pub fn run(&self) -> Result<()> {
        let (bulk, echo, dns) = self.listen()?;
        let echo_address = echo.local_addr()?;
        thread::spawn(move || serve_echo(&echo));
        thread::spawn(move || serve_dns(&dns));
        fs::write(self.cgroup.join("cgroup.procs"), "0")?;

        let connect = |_| Ok((TcpStream::connect(bulk.local_addr()?)?, bulk.accept()?.0));
        let pairs = (0..self.connections).map(connect).collect::<io::Result<Vec<_>>>()?;
        let mut kept_open = TcpStream::connect(echo_address)?;
        let flows = Vec::from_iter(pairs.into_iter().map(|(client, server)| {
            if self.inbound { Flow::start(server, client) } else { Flow::start(client, server) }
        }));
        sleep(Duration::from_secs_f64(self.warm_up_seconds));

        let received = || flows.iter().map(|flow| flow.received.load(Relaxed));
        let (before, began) = (received().sum::<u64>(), Instant::now());
        let [mut requests, mut handshakes, mut lookups] = [const { Vec::new() }; 3];
        while began.elapsed().as_secs_f64() < self.seconds {
            if !self.bulk_only {
                requests.push(timed(|| round_trip(&mut kept_open)));
                handshakes.push(timed(|| round_trip(&mut TcpStream::connect(echo_address)?)));
                lookups.push(timed(|| ("peer.test.", 0).to_socket_addrs().map(drop)));
            }
            sleep(REQUEST_INTERVAL);
        }
        let small_bytes = REQUEST_BYTES * requests.iter().chain(&handshakes).flatten().count();
        let bytes = received().sum::<u64>() - before + small_bytes as u64;
        let figures = serde_json::json!({
            "rate": bytes as f64 / began.elapsed().as_secs_f64(),
            "received": Vec::from_iter(received()),
            "died": flows.iter().filter(|flow| flow.has_died()).count(),
            "requests": requests,
            "handshakes": handshakes,
            "lookups": lookups,
        });
        println!("{figures}");
        Ok(())
    }

    fn listen(&self) -> Result<(TcpListener, TcpListener, UdpSocket)> {
        let enter =
            |file: &File| move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network));
        let home = File::open("/proc/self/ns/net")?;
        enter(&File::open(&self.namespace)?)?;
        let at = |port| SocketAddr::new(self.address, port);
        let sockets =
            (TcpListener::bind(at(0))?, TcpListener::bind(at(0))?, UdpSocket::bind(at(53))?);
        enter(&home)?;
        Ok(sockets)
    }
}

pub fn send_zeros() -> Result<()> {
    for client in TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?).incoming() {
        let mut client = client?;
        thread::spawn(move || while client.write_all(&PIECE).is_ok() {});
    }
    Ok(())
}

/// A connection that carries all that it can. Each end's thread lasts until its first error.
struct Flow {
    received: Arc<AtomicU64>,
    ends: [thread::JoinHandle<()>; 2],
}

impl Flow {
    fn start(mut sender: TcpStream, mut receiver: TcpStream) -> Self {
        let received = Arc::<AtomicU64>::default();
        let count = received.clone();
        let send = move || while sender.write_all(&PIECE).is_ok() {};
        let receive = move || {
            let mut piece = PIECE;
            while let Ok(length @ 1..) = receiver.read(&mut piece) {
                count.fetch_add(length as u64, Relaxed);
            }
        };
        Self { received, ends: [thread::spawn(send), thread::spawn(receive)] }
    }

    fn has_died(&self) -> bool {
        self.ends.iter().any(thread::JoinHandle::is_finished)
    }
}

/// The seconds that it took, unless it failed.
fn timed(work: impl FnOnce() -> io::Result<()>) -> Option<f64> {
    let began = Instant::now();
    work().ok().map(|()| began.elapsed().as_secs_f64())
}

fn round_trip(server: &mut TcpStream) -> io::Result<()> {
    server.set_read_timeout(Some(Duration::from_secs(5)))?;
    server.write_all(&[0; REQUEST_BYTES])?;
    server.read_exact(&mut [0; REQUEST_BYTES])
}

fn serve_echo(listener: &TcpListener) {
    for client in listener.incoming().flatten() {
        thread::spawn(move || {
            let mut request = [0; REQUEST_BYTES];
            while (&client)
                .read_exact(&mut request)
                .and_then(|()| (&client).write_all(&request))
                .is_ok()
            {}
        });
    }
}

/// Every name has one IPv4 address, and no record of any other type.
fn serve_dns(socket: &UdpSocket) -> io::Result<()> {
    const TYPE_A: [u8; 4] = [0, 1, 0, 1];
    const RECORD: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1];
    let mut query = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut query)?;
        let mut reply = query[..length].to_vec();
        reply[2..4].copy_from_slice(&[0x81, 0x80]);
        if reply.ends_with(&TYPE_A) {
            reply[7] = 1;
            reply.extend(RECORD);
        }
        socket.send_to(&reply, client)?;
    }
}
