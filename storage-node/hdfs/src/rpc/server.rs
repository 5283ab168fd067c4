//! Serving RPC connections, with each call in its workflow.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use prost::Message;
use tenantry_access::{Arrival, Caller, Duplex, Port};
use tenantry_meter::{Recorder, Wire, Within, Workflow};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::frame::{self, Call, Request};
use crate::wire::{Greeting, Sasl};
use crate::{Exception, Key, Kind, Result};

const MAX_CONNECTIONS: usize = 8192;
const MAX_FRAME_BYTES: u32 = 256 << 10;
/// A connection is not read while its calls have this much, each counted as at least the second.
/// That is room for a thousand, so that a throttled thread of a client does not hold up the others.
const MAX_BYTES_AT_ONCE: usize = 4 << 20;
const MIN_CALL_BYTES: usize = 4 << 10;
/// Replies can be large, so far fewer of a connection's calls are past the control point at once.
const MAX_ANSWERS_AT_ONCE: usize = 32;
const GREET_WITHIN: Duration = Duration::from_secs(10);
/// Clients renew their leases and ping far more often.
const IDLE_FOR: Duration = Duration::from_secs(20 * 60);
const LINGER_FOR: Duration = Duration::from_millis(200);
const READ_REPLY_WITHIN: Duration = Duration::from_secs(60);

/// With many connections, this is where calls queue.
static RUNTIME: LazyLock<Recorder> = LazyLock::new(|| Recorder::new("store.runtime"));

/// The methods behind a port.
pub trait Service: Send + Sync + 'static {
    /// What is known of a connection.
    type Session: Send + Sync;

    /// The store's, by which it knows the other daemons.
    fn key(&self) -> &Key;

    /// Begins a connection.
    fn greet(
        &self,
        user: String,
        caller: Caller,
        peer: IpAddr,
    ) -> impl Future<Output = Result<Self::Session>> + Send;

    /// Whom a call is for.
    fn workflow(&self, session: &Self::Session, call: &Call) -> Workflow;

    /// Refuses a call that is not the caller's to make, and waits until the current workflow may make it.
    fn admit(
        &self,
        session: &Self::Session,
        call: &Call,
    ) -> impl Future<Output = Result<()>> + Send;

    /// The encoded reply. This is cancelled if the client hangs up.
    fn answer(
        &self,
        session: &Self::Session,
        call: &Call,
    ) -> impl Future<Output = Result<Vec<u8>>> + Send;

    /// Sends a reply, when it is the current workflow's turn.
    fn in_turn(
        &self,
        send: impl Future<Output = Result<()>> + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        send
    }
}

/// Serves until it is dropped.
pub async fn serve(port: Port, service: Arc<impl Service>) {
    let mut connections = JoinSet::new();
    loop {
        let arrival = port.accept().await;
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            connections.spawn(attend(arrival, service.clone()));
        } else {
            let why = Kind::Busy.because(format!("{MAX_CONNECTIONS} connections are open"));
            let refuse = |mut stream| std::io::Write::write(&mut stream, &frame::farewell(why));
            arrival.stream.into_std().and_then(refuse).ok();
        }
    }
}

/// The half of a connection that its calls share.
struct Outlet {
    writer: Mutex<WriteHalf<Duplex>>,
    wire: Wire,
    answers: Semaphore,
}

impl Outlet {
    async fn send(&self, frame: &[u8]) -> Result<()> {
        let mut writer = self.writer.lock().await;
        self.wire.sent(frame.len());
        let send = async { writer.write_all(frame).await.and(writer.flush().await) };
        let Ok(sent) = timeout(READ_REPLY_WITHIN, send).await else {
            // Half a frame is out, so nothing may follow it.
            writer.shutdown().await?;
            return Err(Kind::Io.because("the client does not read its replies"));
        };
        Ok(sent?)
    }
}

type Inlet = BufReader<ReadHalf<Duplex>>;

async fn attend(arrival: Arrival, service: Arc<impl Service>) -> Result<()> {
    let wire = Wire::of(&arrival.stream)?;
    let (stream, peer) = arrival.open().await?;
    let (reader, writer) = tokio::io::split(stream);
    let outlet =
        Outlet { writer: Mutex::new(writer), wire, answers: Semaphore::new(MAX_ANSWERS_AT_ONCE) };
    let mut reader = BufReader::new(reader);
    let conversation = async {
        let Greeting { user, proof, .. } = timeout(GREET_WITHIN, shake_hands(&mut reader, &outlet))
            .await
            .map_err(|_| fallen_silent())??;
        let caller = match (Caller::by_connection(&peer)?, proof) {
            (Caller::Local(user), Some(proof)) => {
                let refusal = || Kind::Denied.because("this takes the name node's store.token");
                (service.key().proof_for(user.uid) == *proof).then_some(()).ok_or_else(refusal)?;
                Caller::Owner(format!("a daemon with uid {}", user.uid))
            }
            (caller, _) => caller,
        };
        let user = user.and_then(|user| user.name).unwrap_or_default();
        let session = service.greet(user, caller.clone(), peer.ip).await?;
        tokio::select! {
            outcome = converse(&mut reader, &outlet, &session, &*service) => outcome,
            () = caller.revocation() => Ok(()),
        }
    };
    match conversation.await {
        Err(why) if why.kind != Kind::Io => outlet.send(&frame::farewell(why)).await?,
        outcome => return outcome,
    }
    // Hanging up on a call that has not been read would reset the connection, and lose the reason.
    timeout(
        LINGER_FOR,
        tokio::io::copy(&mut reader.take(MAX_FRAME_BYTES.into()), &mut tokio::io::sink()),
    )
    .await
    .ok();
    Ok(())
}

/// A connection's calls run in its own task. One for each would cost more than most calls do.
async fn converse<S: Service>(
    reader: &mut Inlet,
    outlet: &Outlet,
    session: &S::Session,
    service: &S,
) -> Result<()> {
    let room = Semaphore::new(MAX_BYTES_AT_ONCE);
    let (mut calls, mut silence) = (FuturesUnordered::new(), pin!(sleep(IDLE_FOR)));
    // Whose a call is shows only once it is read. Most likely it is the last one's.
    let mut workflow = Workflow::default();
    loop {
        let reading = RUNTIME.polls(receive(reader)).within(workflow.clone());
        let mut next = pin!(async {
            let (request, size) = reading.await?;
            let began = Instant::now();
            let place = room.acquire_many(size.max(MIN_CALL_BYTES) as u32).await;
            Result::<_>::Ok((request, size, began, place))
        });
        let (request, size, began, place) = loop {
            tokio::select! {
                biased;
                Some(ended) = calls.next() => ended?,
                arrived = &mut next => break arrived?,
                () = &mut silence => return Err(fallen_silent()),
            }
        };
        silence.as_mut().reset((began + IDLE_FOR).into());
        let call = match request {
            Request::Call(call) => call,
            Request::Ping => continue,
            _ => return Err(Kind::Malformed.because("the connection has been greeted already")),
        };
        workflow = service.workflow(session, &call);
        // In a box, so that what goes around it does not copy it again and again.
        let answer = Box::pin(async move {
            outlet.wire.received(size);
            let admitted = service.admit(session, &call).await;
            let _held = (place, outlet.answers.acquire().await);
            let outcome = match admitted {
                Ok(()) => service.answer(session, &call).await,
                Err(why) => Err(why),
            };
            let send = pin!(async {
                Workflow::current().record_latency(began.elapsed());
                outlet.send(&frame::reply(call.header, outcome)).await
            });
            service.in_turn(send).await
        });
        calls.push(RUNTIME.polls(answer).within(workflow.clone()));
    }
}

async fn shake_hands(reader: &mut Inlet, outlet: &Outlet) -> Result<Greeting> {
    let mut preamble = [0; 7];
    reader.read_exact(&mut preamble).await?;
    if !preamble.starts_with(frame::MAGIC) || preamble[4] != frame::VERSION {
        return Err(Kind::Malformed.because("this port speaks version 9 of Hadoop's RPC"));
    }
    loop {
        match receive(reader).await?.0 {
            Request::Greeting(greeting) => return Ok(greeting),
            // A Java client that holds any token asks. Success at once means simple authentication.
            Request::Sasl(header) => {
                outlet.send(&frame::reply(header, Ok(Sasl { state: 0 }.encode_to_vec()))).await?;
            }
            _ => return Err(Kind::Malformed.because("a connection starts with a greeting")),
        }
    }
}

/// Returns the frame's size too.
async fn receive(reader: &mut Inlet) -> Result<(Request, usize)> {
    let length = reader.read_u32().await?;
    if length > MAX_FRAME_BYTES {
        let why = format!("a call may have at most {MAX_FRAME_BYTES} bytes, not {length}");
        return Err(Kind::Malformed.because(why));
    }
    let mut frame = vec![0; length as usize];
    reader.read_exact(&mut frame).await?;
    Ok((Request::decode(frame.into())?, 4 + length as usize))
}

fn fallen_silent() -> Exception {
    Kind::Io.because("the client has fallen silent")
}
