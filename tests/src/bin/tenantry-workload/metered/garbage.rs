//! A process that connects to the agent without the library, and sends it false and corrupt messages.

use std::io::{IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use serde_json::json;
use tenantry_meter_link::messages::*;
use tenantry_meter_link::{CounterMap, SOCKET, VERSION};

pub fn run(period: Duration) -> Result<()> {
    let socket = PathBuf::from(std::env::var("TENANTRY_DIR")?).join(SOCKET);
    let (end, mut rng) = (Instant::now() + period, Rng::with_seed(1));
    let (mut connections, mut counter_maps) = (0, 0);
    while Instant::now() < end {
        let mut stream = UnixStream::connect(&socket)?;
        stream.set_write_timeout(Some(period))?;
        let mut hello = Vec::new();
        encode(&Hello { version: VERSION, name: "garbage".into() }, &mut hello);
        stream.write_all(&hello).ok();
        connections += 1;
        let _slots = receive_counter_map(&stream).map(|map| {
            counter_maps += 1;
            anyhow::Ok(claim_every_slot(&CounterMap::map(std::os::fd::AsFd::as_fd(&map))?))
        });
        // It sends whether or not it was accepted. Later messages have a corrupt byte too.
        for sent in 0.. {
            let mut message = Vec::new();
            encode(&DaemonMessage { update: Some(random_update(&mut rng)) }, &mut message);
            if sent > 3000 || counter_maps % 2 == 0 && sent > 3 {
                let at = rng.usize(..message.len());
                message[at] = rng.u8(..);
            }
            if Instant::now() > end || stream.write_all(&message).is_err() {
                break;
            }
        }
    }
    println!("{}", json!({"connections": connections, "counter_maps": counter_maps}));
    Ok(())
}

fn receive_counter_map(stream: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        stream,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::empty(),
    )
    .ok()?;
    control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    })
}

/// In the names of threads and sockets that are not its own.
fn claim_every_slot(map: &std::sync::Arc<CounterMap>) -> impl Sized + use<> {
    (1..20_000).map(|id| (map.claim_thread_slot(id), map.claim_socket_slot(id))).collect::<Vec<_>>()
}

fn random_update(rng: &mut Rng) -> Update {
    let count = |rng: &mut Rng| rng.u64(..) >> rng.choice([0, 0, 30, 63]).unwrap_or(0);
    let name = |rng: &mut Rng| {
        if rng.bool() { "framed".into() } else { format!("made-up/{}", rng.u32(..)) }
    };
    let (workflow, resource) = (name(rng), format!("made.up{}", rng.u16(..)));
    match rng.u8(..20) {
        0 => Update::Child(Child {
            pid: rng.choice([0, std::process::id(), u32::MAX]).unwrap_or(0),
            workflow,
        }),
        1 => Update::WaitAttribution(WaitAttribution {
            resource,
            waiter: workflow,
            holder: name(rng),
            wait_ns: count(rng),
        }),
        2 => Update::Status(Status {
            serial: count(rng),
            points: [("test.request".into(), rng.bool())].into(),
            demands: (0..5)
                .zip(
                    [f64::NAN, -1.0, f64::INFINITY, f64::MAX, 1e-300]
                        .repeat(2)
                        .drain(rng.usize(..5)..),
                )
                .collect(),
        }),
        _ => Update::Work(Work {
            workflow,
            costs: [0, rng.u32(..)]
                .map(|device| Cost { device, usage: (0..20).map(|_| count(rng)).collect() })
                .into(),
            uses: vec![Use {
                resource: resource.clone(),
                operations: count(rng),
                wait_ns: count(rng),
                hold_ns: count(rng),
                load_ns: count(rng),
            }],
            passages: vec![PointUsage { point: resource, amount: count(rng) }],
            latencies: (0..10).map(|_| (count(rng), count(rng))).collect(),
        }),
    }
}
