//! Asking the kernel who owns the other end of a TCP connection, as `ss` does. See sock_diag(7).

use std::net::{IpAddr, SocketAddr};

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use rustix::net::netlink::{SOCK_DIAG, SocketAddrNetlink};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, connect, recv, send, socket_with,
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const NO_COOKIE: [u32; 2] = [u32::MAX; 2];

/// `struct nlmsghdr`
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// `struct inet_diag_sockid`. Ports and addresses are in network order, the socket's own first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SocketId {
    ports: [[u8; 2]; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

/// With `struct inet_diag_req_v2`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    header: Header,
    family: u8,
    protocol: u8,
    extensions: [u8; 2],
    states: u32,
    id: SocketId,
}

/// With `struct inet_diag_msg`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Reply {
    header: Header,
    state_and_timer: [u8; 4],
    id: SocketId,
    expiry_and_queues: [u32; 3],
    uid: u32,
    inode: u32,
}

/// The user whose socket at `peer` is connected to `local`, if it is in this network namespace.
pub fn peer_uid(peer: SocketAddr, local: SocketAddr) -> Option<u32> {
    let ips = [peer, local].map(|address| address.ip().to_canonical());
    let family = if ips[0].is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let id = SocketId {
        ports: [peer, local].map(|address| address.port().to_be_bytes()),
        addresses: ips.map(padded),
        interface: 0,
        cookie: NO_COOKIE,
    };
    let header = Header {
        length: size_of::<Request>() as u32,
        kind: SOCK_DIAG_BY_FAMILY,
        flags: NLM_F_REQUEST,
        ..Header::default()
    };
    let family = family.as_raw() as u8;
    let request =
        Request { header, family, protocol: IPPROTO_TCP, extensions: [0; 2], states: u32::MAX, id };
    let reply = exchange(&request)?;
    // With no such connection, the kernel gives a listener at that port. A socket that has been
    // closed has no inode, and may be shown as root's whoever had it.
    (reply.header.kind == SOCK_DIAG_BY_FAMILY && reply.id.ports == id.ports && reply.inode != 0)
        .then_some(reply.uid)
}

fn padded(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// The kernel has answered by the time that the request is sent.
fn exchange(request: &Request) -> Option<Reply> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(SOCK_DIAG)).ok()?;
    // Then nobody else can send to it.
    connect(&socket, &SocketAddrNetlink::new(0, 0)).ok()?;
    send(&socket, bytes_of(request), SendFlags::empty()).ok()?;
    let mut reply = [0; size_of::<Reply>()];
    let (length, _) = recv(&socket, &mut reply, RecvFlags::empty()).ok()?;
    (length == reply.len()).then(|| pod_read_unaligned(&reply))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_has_its_owner_until_it_is_closed_and_a_listener_is_no_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let client = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        assert_eq!(peer_uid(peer, local), Some(nix::unistd::geteuid().as_raw()));
        drop(client);
        assert_eq!(peer_uid(peer, local), None);
        assert_eq!(peer_uid(local, "127.0.0.1:9".parse().unwrap()), None);
    }
}
