//! Calling a name node, ours or Hadoop's.

use tenantry_hdfs::calls;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::{Create, Permission};

/// `HOST:PORT`.
pub fn address(url: &str) -> String {
    url.replace("hdfs://", "")
}

pub fn connect(name_node: &str) -> Connection {
    Connection::new(name_node, calls::NAME_NODE, "root")
}

/// Runs so many clients at once, each with its number and its own connection.
pub fn run_clients(name_node: &str, clients: usize, work: impl Fn(usize, &mut Connection) + Sync) {
    let work = &work;
    std::thread::scope(|threads| {
        for client in 0..clients {
            threads.spawn(move || work(client, &mut connect(name_node)));
        }
    });
}

/// Makes a file and its parents, leaves it open, and returns its ID.
pub fn begin_file(
    name_node: &mut Connection,
    path: &str,
    client: &str,
    replication: u32,
) -> Option<u64> {
    let create = Create {
        path: path.into(),
        permission: Permission { mode: 0o644 },
        client: client.into(),
        flags: 1,
        with_parents: true,
        replication,
        block_size: 128 << 20,
        ..Create::default()
    };
    name_node.call(calls::CREATE, create).expect("a file").status.and_then(|it| it.id)
}
