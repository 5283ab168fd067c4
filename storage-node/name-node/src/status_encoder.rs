//! Encodes the entries of a listing. Prost measures each entry and then appends it byte by byte,
//! which would be half the cost of the call.

use prost::Message;
use tenantry_hdfs::wire::FileStatus;

use crate::caller::MAX_NAME_BYTES;

/// A name, an owner and a group, and the rest at their longest.
const MAX_BYTES: usize = 3 * MAX_NAME_BYTES + 160;
const VARINT: u64 = 0;
const DELIMITED: u64 = 2;

pub struct Encoder {
    bytes: [u8; MAX_BYTES],
    length: usize,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { bytes: [0; MAX_BYTES], length: 0 }
    }
}

impl Encoder {
    /// As prost's method of this name.
    pub fn encode_length_delimited(&mut self, status: &FileStatus, to: &mut Vec<u8>) {
        let FileStatus {
            kind,
            name,
            length,
            permission,
            owner,
            group,
            modified,
            accessed,
            replication,
            block_size,
            locations: None,
            id,
            children,
            flags,
        } = status
        else {
            return status.encode_length_delimited(to).expect("a vector grows");
        };
        self.length = 0;
        self.number(1, Some(*kind as u64));
        self.text(2, name);
        self.number(3, Some(*length));
        self.head(4, permission.encoded_len());
        self.number(1, Some(permission.mode.into()));
        self.text(5, owner.as_bytes());
        self.text(6, group.as_bytes());
        self.number(7, Some(*modified));
        self.number(8, Some(*accessed));
        self.number(10, replication.map(u64::from));
        self.number(11, *block_size);
        self.number(13, *id);
        self.number(14, children.map(|count| count as u64));
        self.number(18, flags.map(u64::from));
        prost::encode_length_delimiter(self.length, to).expect("a vector grows");
        to.extend_from_slice(&self.bytes[..self.length]);
    }

    #[inline]
    fn number(&mut self, field: u64, value: Option<u64>) {
        if let Some(value) = value {
            self.varint(field << 3 | VARINT);
            self.varint(value);
        }
    }

    #[inline]
    fn text(&mut self, field: u64, text: &[u8]) {
        self.head(field, text.len());
        self.bytes[self.length..][..text.len()].copy_from_slice(text);
        self.length += text.len();
    }

    #[inline]
    fn head(&mut self, field: u64, length: usize) {
        self.varint(field << 3 | DELIMITED);
        self.varint(length as u64);
    }

    #[inline]
    fn varint(&mut self, mut value: u64) {
        let mut at = self.length;
        while value >= 0x80 {
            self.bytes[at] = value as u8 | 0x80;
            (at, value) = (at + 1, value >> 7);
        }
        self.bytes[at] = value as u8;
        self.length = at + 1;
    }
}

#[test]
fn it_gives_the_same_bytes_as_prost() {
    let (mut rng, mut encoder) = (fastrand::Rng::with_seed(1), Encoder::default());
    for round in 0..1000 {
        let mut number = || if round == 0 { u64::MAX } else { rng.u64(..) >> rng.u8(..64) };
        let mut text = || "x".repeat(number() as u8 as usize);
        let status = FileStatus {
            name: text().into(),
            owner: text(),
            group: text(),
            kind: number() as i32,
            length: number(),
            permission: tenantry_hdfs::wire::Permission { mode: number() as u32 },
            modified: number(),
            accessed: number(),
            replication: Some(number() as u32),
            block_size: Some(number()),
            locations: (round % 10 == 1).then(Box::default),
            id: Some(number()),
            children: Some(number() as i32),
            flags: (round % 2 == 0).then(|| number() as u32),
        };
        let mut bytes = Vec::new();
        encoder.encode_length_delimited(&status, &mut bytes);
        assert_eq!(bytes, status.encode_length_delimited_to_vec());
    }
}
