//! Each target gives any bytes to one decoder, which must not panic or take much memory, and says
//! whether they were accepted.

use tenantry_hdfs::Scheme;
use tenantry_hdfs::rpc::Request;
use tenantry_hdfs::transfer::{Operation, Packet};

/// All of them.
pub const TARGETS: [fn(&[u8]) -> bool; 3] = [rpc_frame, operation, packets];

fn rpc_frame(bytes: &[u8]) -> bool {
    Request::decode(bytes.to_vec().into()).is_ok()
}

fn operation(mut bytes: &[u8]) -> bool {
    let Ok(first) = Operation::read(&mut bytes) else { return false };
    let mut again = Vec::new();
    first.write(&mut again).expect("a vector grows");
    assert_eq!(Operation::read(&mut &*again), Ok(first));
    true
}

/// One buffer takes them in turn, as in a transfer.
fn packets(all: &[u8]) -> bool {
    let (mut packet, mut rest) = (Packet::default(), all);
    while packet.read(&mut rest).is_ok() {
        assert!(all[..all.len() - rest.len()].ends_with(packet.as_bytes()));
        assert_eq!(packet.data().len(), packet.header.length as usize);
        Scheme::DEFAULT.verify(packet.data(), packet.sums(), packet.offset()).ok();
        if rest.is_empty() {
            return true;
        }
    }
    false
}

#[test]
fn damaged_copies_of_valid_inputs_are_refused_or_read_without_a_panic() {
    let (mut digest, mut packet) = (Vec::new(), Vec::new());
    Operation::Digest(Default::default()).write(&mut digest).unwrap();
    tenantry_hdfs::transfer::write_packet(&mut packet, 0, 512, b"sums", b"data").unwrap();
    let call = b"\x04\x18\x02\x22\0\x03\x0a\x01m\x02\x08\x01".to_vec();
    let mut rng = fastrand::Rng::with_seed(1);
    for (target, valid) in TARGETS.into_iter().zip([call, digest, packet]) {
        assert!(target(&valid));
        let damaged = |_: &u32| {
            let mut input = valid.clone();
            (0..rng.u8(1..4)).for_each(|_| input[rng.usize(..valid.len())] = rng.u8(..));
            !target(&input)
        };
        assert!((0..2000).filter(damaged).count() > 500);
    }
}
