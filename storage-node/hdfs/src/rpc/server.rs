//! Serving RPC connections, with each call in its workflow. One that opens as HTTP/2 does is gRPC.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use futures_util::future::{Fuse, FusedFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use tenantry_access::http::OtherProtocol;
use tenantry_access::{Accepted, Duplex, Port, http};
use tenantry_meter::{Wire, Within, Workflow};
use tokio::io::{
    AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf,
};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use super::frame::{self, Request};
use super::sasl::{Challenge, TokenKey};
use super::service::{DEFAULT_MAX_FRAME_BYTES, Handshake, Service};
use crate::wire::{ConnectionContext, Sasl};
use crate::{Exception, Kind, Result, bail, system};

/// The first bytes of an HTTP/2 connection. Those of Hadoop's RPC are `hrpc`.
const HTTP2_PREFACE: &[u8] = b"PRI";
const MAX_CONNECTIONS: usize = 8192;
/// A connection is not read while its calls have this much, each counted as at least `MIN_CALL_BYTES`.
/// That is room for a thousand, so that a throttled thread of a client does not hold up the others.
const MAX_BYTES_AT_ONCE: usize = 4 << 20;
const MIN_CALL_BYTES: usize = 4 << 10;
/// Replies can be large, so far fewer of a connection's calls are past the control point at once.
const MAX_ANSWERS_AT_ONCE: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Clients renew their leases and ping far more often.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20 * 60);
const LINGER_FOR: Duration = Duration::from_millis(200);
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves until it is dropped. `control` has the routes of the [store's own calls](crate::control).
pub async fn serve(port: Port, service: Arc<impl Service>, control: Router) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = port.accept().await;
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            connections.spawn(serve_connection(accepted, service.clone(), control.clone()));
        } else {
            let why = Kind::Busy.because(format!("{MAX_CONNECTIONS} connections are open"));
            let refuse = |mut stream| std::io::Write::write(&mut stream, &frame::fatal_reply(why));
            accepted.stream.into_std().and_then(refuse).ok();
        }
    }
}

/// For an HTTP server to hand on the connections that speak Hadoop's RPC.
pub fn serve_beside_http(service: Arc<impl Service>) -> OtherProtocol {
    OtherProtocol::new(frame::MAGIC[0], move |accepted| {
        let service = service.clone();
        async move { drop(serve_connection(accepted, service, Router::new()).await) }
    })
}

/// The half of a connection that its calls share.
struct Output {
    writer: Mutex<BufWriter<WriteHalf<Duplex>>>,
    wire: Wire,
    answers: Semaphore,
}

impl Output {
    async fn send(&self, frame: &[u8]) -> Result<()> {
        self.wire.sent(frame.len());
        self.write(frame, true).await
    }

    /// Lets the connection's other calls add their replies first, so that one system call sends all.
    async fn send_batched(&self, frame: &[u8]) -> Result<()> {
        self.wire.sent(frame.len());
        self.write(frame, false).await?;
        yield_now().await;
        self.write(&[], true).await
    }

    async fn write(&self, bytes: &[u8], flushes: bool) -> Result<()> {
        let mut writer = self.writer.lock().await;
        let write = async {
            writer.write_all(bytes).await?;
            if flushes { writer.flush().await } else { Ok(()) }
        };
        let Ok(written) = timeout(SEND_TIMEOUT, write).await else {
            // Half a frame is out, so nothing may follow it.
            writer.get_mut().shutdown().await?;
            bail!(Kind::Io, "the client does not read its replies");
        };
        Ok(written?)
    }
}

type FrameReader = BufReader<ReadHalf<Duplex>>;

async fn serve_connection(
    accepted: Accepted,
    service: Arc<impl Service>,
    control: Router,
) -> Result<()> {
    let wire = Wire::of(&accepted.stream)?;
    let (stream, peer) = accepted.open().await?;
    let (reader, writer) = tokio::io::split(stream);
    let mut reader = BufReader::new(reader);
    let opening =
        timeout(HANDSHAKE_TIMEOUT, reader.fill_buf()).await.map_err(|_| timed_out())??;
    if opening.starts_with(HTTP2_PREFACE) {
        wire.tag(system("heartbeats"));
        let stream = Box::new(tokio::io::join(reader, writer));
        http::serve_opened(stream, peer, control, Default::default(), Default::default()).await;
        return Ok(());
    }
    let output = Output {
        writer: BufWriter::new(writer).into(),
        wire,
        answers: Semaphore::new(MAX_ANSWERS_AT_ONCE),
    };
    let serving = async {
        let opening = handshake(&mut reader, &output, service.token_key());
        let (ConnectionContext { user, proof, .. }, token) =
            timeout(HANDSHAKE_TIMEOUT, opening).await.map_err(|_| timed_out())??;
        let caller = service.identify(&peer, proof)?;
        let user = user.and_then(|user| user.name).unwrap_or_default();
        let handshake = Handshake { user, caller: caller.clone(), peer: peer.clone(), token };
        let session = service.open_session(handshake).await?;
        tokio::select! {
            outcome = serve_calls(&mut reader, &output, &session, &*service) => outcome,
            () = caller.revocation() => Ok(()),
        }
    };
    match serving.await {
        Err(why) if why.kind != Kind::Io => output.send(&frame::fatal_reply(why)).await?,
        // A client that has closed its own half may still read the replies in the buffer.
        outcome => return outcome.and(output.write(&[], true).await),
    }
    // Hanging up on a call that has not been read would reset the connection, and lose the reason.
    timeout(LINGER_FOR, tokio::io::copy(&mut reader, &mut tokio::io::sink())).await.ok();
    Ok(())
}

/// A connection's calls run in its own task. One for each would cost more than most calls do.
async fn serve_calls<S: Service>(
    reader: &mut FrameReader,
    output: &Output,
    session: &S::Session,
    service: &S,
) -> Result<()> {
    let budget = Semaphore::new(MAX_BYTES_AT_ONCE);
    let mut idle = pin!(sleep(IDLE_TIMEOUT));
    // Most connections have one call at a time, which is spared the set's allocation and wake-ups.
    let (mut first, mut others) = (pin!(terminated()), FuturesUnordered::new());
    // Whose a call is shows only once it is read. Most likely it is the last one's.
    let mut workflow = Workflow::default();
    loop {
        let last_workflow = workflow.clone();
        let mut next = pin!(async {
            let reading = S::runtime().polls(receive(reader, S::MAX_FRAME_BYTES));
            let (request, size) = reading.within(last_workflow).await?;
            let began = Instant::now();
            let permit = budget.acquire_many(size.max(MIN_CALL_BYTES) as u32).await;
            Result::<_>::Ok((request, size, began, permit, !reader.buffer().is_empty()))
        });
        let (request, size, began, permit, is_followed) = loop {
            tokio::select! {
                biased;
                ended = &mut first => ended?,
                Some(ended) = others.next(), if !others.is_empty() => ended?,
                arrived = &mut next => break arrived?,
                () = &mut idle => return Err(timed_out()),
            }
        };
        idle.as_mut().reset((began + IDLE_TIMEOUT).into());
        let call = match request {
            Request::Call(call) => call,
            Request::Ping => continue,
            _ => bail!(Kind::Malformed, "the connection has sent its context already"),
        };
        workflow = service.workflow(session, &call);
        let is_alone = !is_followed && first.is_terminated() && others.is_empty();
        // In a box, so that what goes around it does not copy it again and again.
        let reply = Box::pin(async move {
            output.wire.received(size);
            let admitted = service.admit(session, &call).await;
            let _held = (permit, output.answers.acquire().await);
            let outcome = match admitted {
                Ok(()) => service.handle(session, &call).await,
                Err(why) => Err(why),
            };
            let send = pin!(async {
                Workflow::current().record_latency(began.elapsed());
                let frame = frame::reply(call.header, outcome);
                if is_alone { output.send(&frame).await } else { output.send_batched(&frame).await }
            });
            service.send_fairly(send).await
        });
        let reply = S::runtime().polls(reply).within(workflow.clone());
        if first.is_terminated() { first.set(reply.fuse()) } else { others.push(reply) }
    }
}

fn terminated<F: Future<Output = Result<()>>>() -> Fuse<F> {
    Fuse::terminated()
}

/// Returns the identifier of any token that the client holds, too.
async fn handshake(
    reader: &mut FrameReader,
    output: &Output,
    token_key: Option<&TokenKey>,
) -> Result<(ConnectionContext, Option<Vec<u8>>)> {
    let mut preamble = [0; 7];
    reader.read_exact(&mut preamble).await?;
    if !preamble.starts_with(frame::MAGIC) || preamble[4] != frame::VERSION {
        bail!(Kind::Malformed, "this port speaks version 9 of Hadoop's RPC");
    }
    let (mut challenge, mut token) = (None, None);
    loop {
        let (header, sasl) = match receive(reader, DEFAULT_MAX_FRAME_BYTES).await?.0 {
            Request::Context(context) => return Ok((context, token)),
            Request::Sasl(header, sasl) => (header, sasl),
            _ => bail!(Kind::Malformed, "a connection starts with its context"),
        };
        let reply = match (token_key, challenge.take()) {
            // A Java client that holds any token asks. Success at once means simple authentication.
            (None, _) => Sasl::default(),
            (Some(_), None) => challenge.insert(Challenge::new()?).offers(),
            (Some(key), Some(challenge)) => {
                let (identifier, reply) = challenge.verify(key, sasl.token())?;
                token = Some(identifier);
                reply
            }
        };
        output.send(&frame::reply(header, Ok(reply.encode_to_vec()))).await?;
    }
}

/// Returns the frame's size too.
async fn receive(reader: &mut FrameReader, most_bytes: u32) -> Result<(Request, usize)> {
    let length = reader.read_u32().await?;
    if length > most_bytes {
        bail!(Kind::Malformed, "a call may have at most {most_bytes} bytes, not {length}");
    }
    let mut frame = vec![0; length as usize];
    reader.read_exact(&mut frame).await?;
    Ok((Request::decode(frame.into())?, 4 + length as usize))
}

fn timed_out() -> Exception {
    Kind::Io.because("the client has timed out")
}
