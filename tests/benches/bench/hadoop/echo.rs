//! The least that a call can cost a server: the kernel's part, in an event loop with no protocol.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::time::{ClockId, clock_gettime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// About as much as a stat, or its reply.
const CALL_BYTES: usize = 128;

/// So many clients share the calls, and each waits for its replies.
pub fn seconds_for_a_call(clients: usize, calls: usize) -> f64 {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = listener.local_addr().expect("its address");
    let client = || {
        let (mut server, mut call) = (TcpStream::connect(address)?, [0; CALL_BYTES]);
        (0..calls / clients)
            .try_for_each(|_| server.write_all(&call).and(server.read_exact(&mut call)))
    };
    let cpu =
        || std::time::Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("a time");
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_io().build().expect("a runtime");
    let before = cpu();
    std::thread::scope(|threads| {
        (0..clients).for_each(|_| drop(threads.spawn(|| client().expect("its replies"))));
        runtime.block_on(async {
            let accepted = listener.incoming().take(clients).flatten();
            accepted.map(answer).collect::<tokio::task::JoinSet<_>>().join_all().await
        })
    });
    (cpu() - before).as_secs_f64() / calls as f64
}

async fn answer(client: TcpStream) -> std::io::Result<()> {
    client.set_nonblocking(true)?;
    let (mut client, mut buffer) = (tokio::net::TcpStream::from_std(client)?, [0; 4096]);
    while let bytes @ 1.. = client.read(&mut buffer).await? {
        client.write_all(&buffer[..bytes]).await?;
    }
    Ok(())
}
