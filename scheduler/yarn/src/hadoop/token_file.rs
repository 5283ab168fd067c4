//! The file from which a Java container reads its tokens and secret keys.

use anyhow::{Context, ensure};
use prost::Message;

use super::wire;
use super::writable::{put_bytes, put_number, take_bytes, take_number};

const MAGIC: &[u8] = b"HDTS";
const WRITABLE: u8 = 0;
const PROTOBUF: u8 = 1;
/// With no tokens and no keys.
const EMPTY: &[u8] = b"HDTS\0\0\0";

/// The `submitted` file, which may have no bytes at all, with any `token` put first. What it has
/// already is not looked into.
pub fn token_file_with(submitted: &[u8], token: Option<wire::Token>) -> anyhow::Result<Vec<u8>> {
    let whole = if submitted.is_empty() { EMPTY } else { submitted };
    let header = whole.strip_prefix(MAGIC).and_then(<[u8]>::split_first);
    let (format, mut rest) = header.context("it does not begin with HDTS")?;
    ensure!([WRITABLE, PROTOBUF].contains(format), "it has the unknown format {format}");
    let Some(token) = token else { return Ok(whole.into()) };
    let mut file = [MAGIC, &[*format]].concat();
    if *format == WRITABLE {
        put_number(&mut file, take_number(&mut rest)?.saturating_add(1));
        let wire::Token { identifier, password, kind, service } = &token;
        for field in [kind.as_bytes(), identifier, password, kind.as_bytes(), service.as_bytes()] {
            put_bytes(&mut file, field);
        }
    } else {
        prost::decode_length_delimiter(&mut rest)?;
        let entry = wire::token_file::Entry { alias: token.kind.clone(), token };
        let ours = wire::TokenFile { tokens: vec![entry] }.encode_to_vec();
        prost::encode_length_delimiter(ours.len() + rest.len(), &mut file)?;
        file.extend(ours);
    }
    file.extend(rest);
    Ok(file)
}

/// The password of a single token in the `Writable` encoding.
pub fn token_password(mut token: &[u8]) -> anyhow::Result<&[u8]> {
    take_bytes(&mut token).and_then(|_identifier| take_bytes(&mut token))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_added_and_the_submitted_keys_stay() {
        let token = wire::Token {
            identifier: b"i".into(),
            password: b"p".into(),
            kind: "K".into(),
            service: String::new(),
        };
        let file = token_file_with(b"HDTS\0\0\x01\x01a\x01s", Some(token)).unwrap();
        assert_eq!(file, b"HDTS\0\x01\x01K\x01i\x01p\x01K\0\x01\x01a\x01s");
        assert_eq!(token_password(&file[8..]).unwrap(), b"p");
        assert_eq!(token_file_with(b"", None).unwrap(), EMPTY);
        assert!(token_file_with(b"HDTS\x02", None).is_err());
    }
}
