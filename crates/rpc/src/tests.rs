//! A client against masters on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::net::TcpListener;

use crate::{CallError, Client, Code, Status};

crate::methods! { json, 64;
    REPEAT = "/test.Master/Repeat": (String, usize) => String,
}

/// Of the masters 1 and 2, the one whose number is in the counter leads. The first address hangs.
async fn masters() -> (Client, Arc<AtomicUsize>, TcpListener) {
    let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (leader, hung) = (Arc::new(AtomicUsize::new(2)), bind().await);
    let mut addresses = hung.local_addr().unwrap().to_string();
    for number in [1, 2] {
        let admit = |(number, leader): &(usize, Arc<AtomicUsize>), _: &_| {
            (leader.load(Relaxed) == *number).then_some(()).ok_or(Status::unavailable("a standby"))
        };
        let repeat =
            async |_, (), (text, times): (String, usize)| Ok::<_, Status>(text.repeat(times));
        let (router, listener) = (REPEAT.route(admit, repeat), bind().await);
        addresses += &format!(",{}", listener.local_addr().unwrap());
        tokio::spawn(
            axum::serve(listener, router.with_state((number, leader.clone()))).into_future(),
        );
    }
    (Client::new(&addresses, None), leader, hung)
}

#[tokio::test]
async fn a_call_follows_the_leader_and_does_not_wait_for_a_master_that_hangs() {
    let ((client, leader, _hung), began) = (masters().await, Instant::now());
    for number in [2, 1] {
        leader.store(number, Relaxed);
        assert_eq!(client.call(REPEAT, &("a".into(), 2)).await.unwrap(), "aa");
        assert_eq!(*client.address(), client.peers[number].address);
    }
    assert!(began.elapsed() < Duration::from_secs(2));

    leader.store(0, Relaxed);
    let client = client.with_timeout(Duration::from_millis(500));
    let outcome = client.call(REPEAT, &("a".into(), 2)).await;
    assert!(matches!(outcome, Err(CallError::Standby(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_denial_at_the_first_address_does_not_hide_the_leader() {
    let ((client, _, _hung), listener) = (masters().await, TcpListener::bind("127.0.0.1:0").await);
    let (listener, deny) = (listener.unwrap(), |(): &(), _: &_| Err(Status::permission_denied("")));
    let addresses = format!("{},{}", listener.local_addr().unwrap(), client.peers[2].address);
    let router = REPEAT.route(deny, async |(), (), _| Ok::<_, Status>(String::new()));
    tokio::spawn(axum::serve(listener, router).into_future());
    let client = Client::new(&addresses, Some("token".into()));
    assert_eq!(client.call(REPEAT, &("a".into(), 2)).await.unwrap(), "aa");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_may_have_many_parts_and_both_messages_have_a_limit() {
    let (client, _, _hung) = masters().await;
    let client =
        Client::to(vec![client.peers[2].address.clone()], None).with_max_reply_bytes(4 << 20);
    let call = |text: &str, times| client.call_blocking(REPEAT, &(text.into(), times));
    assert_eq!(call("a", 3 << 20).unwrap().len(), 3 << 20);
    assert!(call("a", 5 << 20).unwrap_err().to_string().contains("too large"));
    assert_eq!(call(&"a".repeat(65), 1).unwrap_err().code(), Some(Code::OutOfRange));
}
