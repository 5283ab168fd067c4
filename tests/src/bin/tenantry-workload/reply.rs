//! Servers that take as long as they are asked to, and a gRPC client.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result};
use tonic::transport::{Channel, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

/// To `GET /WAIT/BYTES/PAUSE` or such a POST, a line by itself or a request of HTTP/1, it sends so many bytes after
/// so many milliseconds. With a pause, it sends them again after that. Other lines get no reply.
pub fn serve(port: u16) -> Result<()> {
    for client in TcpListener::bind(("127.0.0.1", port))?.incoming() {
        let client = client?;
        thread::spawn(move || serve_connection(&client));
    }
    Ok(())
}

fn serve_connection(mut client: &TcpStream) -> Result<()> {
    client.set_nodelay(true)?;
    for line in BufReader::new(client).lines() {
        let line = line?;
        let Some(path) = line.strip_prefix("GET /").or(line.strip_prefix("POST /")) else {
            continue;
        };
        let numbers: Vec<u64> = path.split(['/', ' ']).map_while(|it| it.parse().ok()).collect();
        let ([wait, bytes], pause) = numbers.split_first_chunk().context("too few numbers")?;
        let length = bytes * (1 + pause.len() as u64);
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n");
        let head = if line.contains("HTTP/1") { head } else { String::new() };
        sleep(Duration::from_millis(*wait));
        client.write_all((head + &"a".repeat(*bytes as usize)).as_bytes())?;
        for pause in pause {
            sleep(Duration::from_millis(*pause));
            client.write_all("b".repeat(*bytes as usize).as_bytes())?;
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve_grpc(port: u16) -> Result<()> {
    let (_reporter, health) = tonic_health::server::health_reporter();
    Ok(Server::builder().serve(([127, 0, 0, 1], port).into(), health).await?)
}

/// Calls twenty times a second on one connection, for ten minutes, and prints each answer.
#[tokio::main(flavor = "current_thread")]
pub async fn call_grpc(port: u16) -> Result<()> {
    let channel = Channel::from_shared(format!("http://127.0.0.1:{port}"))?.connect().await?;
    let mut client = HealthClient::new(channel);
    for _ in 0..20 * 600 {
        println!("{}", client.check(HealthCheckRequest::default()).await?.into_inner().status);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
