//! Each target gives any bytes to one decoder, which must not panic or take much memory, and says
//! whether they were accepted.

use std::path::{Component, Path};

use prost::Message;
use tenantry_hdfs::Scheme;
use tenantry_hdfs::rpc::{DigestResponse, Request};
use tenantry_hdfs::transfer::{Operation, Packet};
use tenantry_yarn::hadoop::{launch_of, token_file_with, token_password, wire};

/// All of them.
pub const TARGETS: [fn(&[u8]) -> bool; 7] =
    [rpc_frame, operation, packets, sasl_response, token_file, shuffle_token, launch_context];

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

fn sasl_response(bytes: &[u8]) -> bool {
    DigestResponse::parse(bytes).is_ok()
}

fn token_file(bytes: &[u8]) -> bool {
    let Ok(file) = token_file_with(bytes, Some(wire::Token::default())) else { return false };
    assert_eq!(token_file_with(&file, None).expect("it is still a token file"), file);
    true
}

fn shuffle_token(bytes: &[u8]) -> bool {
    token_password(bytes).is_ok()
}

/// Root makes links with the names of its files, so none may lead out of a container's folder.
fn launch_context(bytes: &[u8]) -> bool {
    let Ok(context) = wire::LaunchContext::decode(bytes) else { return false };
    let Ok((_, context)) = launch_of(context, "user".into()) else { return false };
    let mut parts = context.files.keys().flat_map(|name| Path::new(name).components());
    assert!(parts.all(|part| matches!(part, Component::Normal(_))));
    true
}

#[test]
fn damaged_copies_of_valid_inputs_are_refused_or_read_without_a_panic() {
    let (mut digest, mut packet) = (Vec::new(), Vec::new());
    Operation::Digest(Default::default()).write(&mut digest).unwrap();
    tenantry_hdfs::transfer::write_packet(&mut packet, 0, 512, b"sums", b"data").unwrap();
    let call = b"\x04\x18\x02\x22\0\x03\x0a\x01m\x02\x08\x01".to_vec();
    let sasl = br#"username="aWQ=",cnonce="x",digest-uri="/default",response=0"#.to_vec();
    let (tokens, token) = (b"HDTS\0\0\0".to_vec(), b"\x01i\x01p".to_vec());
    let launch =
        b"\x0a\x1b\x0a\x03a/b\x12\x14\x0a\x0d\x0a\x04hdfs\x12\x01h\x22\x02/f\x18\x81\x01\x20\x02\x2a\x02$A".to_vec();
    let inputs = [call, digest, packet, sasl, tokens, token, launch];
    let mut rng = fastrand::Rng::with_seed(1);
    for (target, valid) in TARGETS.into_iter().zip(inputs) {
        assert!(target(&valid));
        let damaged = |_: &u32| {
            let mut input = valid.clone();
            (0..rng.u8(1..4)).for_each(|_| input[rng.usize(..valid.len())] = rng.u8(..));
            !target(&input)
        };
        assert!((0..2000).filter(damaged).count() > 500);
    }
}
