//! A scripted data node, for the client's tests.

use std::net::{TcpListener, TcpStream};
use std::thread;

use super::Operation;
use crate::wire::{Node, NodeAddress};

/// Calls `serve` with each connection's operation, and hangs up when that returns.
pub fn data_node(mut serve: impl FnMut(Operation, &mut TcpStream) + Send + 'static) -> Node {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let transfer_port = listener.local_addr().expect("its address").port().into();
    thread::spawn(move || {
        while let Ok((mut stream, _)) = listener.accept() {
            if let Ok(operation) = Operation::read(&mut stream) {
                serve(operation, &mut stream);
            }
        }
    });
    let address = NodeAddress { ip: "127.0.0.1".into(), transfer_port, ..NodeAddress::default() };
    Node { address, ..Node::default() }
}
