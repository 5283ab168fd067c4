//! A piece of a block on its way: two lengths, a header, the checksums and the data.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;

use prost::Message;
use rustix::fs::sendfile;
use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, send};

use crate::wire::PacketHeader;
use crate::{Kind, Result, ensure};

/// The data in the packets that we send.
pub const PACKET_BYTES: usize = 128 << 10;

/// The number of an empty packet that only keeps its connection open, and of its ack.
pub const KEEP_ALIVE: i64 = -1;

/// As Hadoop's.
const MAX_PACKET_BYTES: usize = 16 << 20;
/// The first length counts itself, the checksums and the data. The second counts the header.
const LENGTHS: usize = 6;

/// A packet as it came, in a buffer that serves for the next one too.
#[derive(Debug, Default)]
pub struct Packet {
    /// Its header.
    pub header: PacketHeader,
    bytes: Vec<u8>,
    sums_at: usize,
    data_at: usize,
}

impl Packet {
    /// Becomes the next packet. Its offset and length are then not negative.
    pub fn read(&mut self, input: &mut impl Read) -> Result<()> {
        let mut lengths = [0; LENGTHS];
        input.read_exact(&mut lengths)?;
        let [a, b, c, d, e, f] = lengths;
        let (payload, header) =
            (u32::from_be_bytes([a, b, c, d]) as usize, u16::from_be_bytes([e, f]));
        ensure!(
            (4..=MAX_PACKET_BYTES).contains(&payload),
            Kind::Malformed,
            "a packet may have at most {MAX_PACKET_BYTES} bytes, not {payload}"
        );
        let sums_at = LENGTHS + usize::from(header);
        (self.sums_at, self.data_at) = (0, 0);
        self.bytes.resize(sums_at + payload - 4, 0);
        self.bytes[..LENGTHS].copy_from_slice(&lengths);
        input.read_exact(&mut self.bytes[LENGTHS..])?;

        self.header = PacketHeader::decode(&self.bytes[LENGTHS..sums_at])?;
        match usize::try_from(self.header.length) {
            Ok(length) if length <= payload - 4 && self.header.offset >= 0 => {
                (self.sums_at, self.data_at) = (sums_at, self.bytes.len() - length);
                Ok(())
            }
            _ => Err(Kind::Malformed.because("a packet's header does not fit its data")),
        }
    }

    /// Where its data belongs in the block.
    pub fn offset(&self) -> u64 {
        self.header.offset.cast_unsigned()
    }

    /// The checksums of its data.
    pub fn sums(&self) -> &[u8] {
        &self.bytes[self.sums_at..self.data_at]
    }

    /// Its data.
    pub fn data(&self) -> &[u8] {
        &self.bytes[self.data_at..]
    }

    /// All of it, to be passed on.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Sends data with its checksums. A packet with none ends the block, unless it is a keep-alive.
pub fn write_packet(
    output: &mut impl Write,
    number: i64,
    offset: u64,
    sums: &[u8],
    data: &[u8],
) -> Result<()> {
    let head = head(number, offset, sums, data.len());
    let mut parts = &mut [&head, sums, data].map(IoSlice::new)[..];
    while !parts.is_empty() {
        match output.write_vectored(parts) {
            Ok(0) => return Err(io::Error::from(io::ErrorKind::WriteZero).into()),
            Ok(written) => IoSlice::advance_slices(&mut parts, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// As [`write_packet`], for `length` bytes that are at `offset` in `file` too. They are not copied.
pub fn splice_packet(
    socket: &TcpStream,
    number: i64,
    offset: u64,
    sums: &[u8],
    (file, length): (&File, usize),
) -> Result<()> {
    let head = [&head(number, offset, sums, length), sums].concat();
    let (mut unsent, mut at, end) = (&head[..], offset, offset + length as u64);
    while !unsent.is_empty() {
        let sent = retry_on_intr(|| send(socket, unsent, SendFlags::MORE | SendFlags::NOSIGNAL));
        unsent = &unsent[sent.map_err(io::Error::from)?..];
    }
    while let left @ 1.. = (end - at) as usize {
        let sent = retry_on_intr(|| sendfile(socket, file, Some(&mut at), left));
        ensure!(sent.map_err(io::Error::from)? != 0, Kind::Io, "the replica is truncated");
    }
    Ok(())
}

/// All that comes before the checksums.
fn head(number: i64, offset: u64, sums: &[u8], length: usize) -> Vec<u8> {
    let header = PacketHeader {
        offset: offset.cast_signed(),
        number,
        is_last: length == 0 && number != KEEP_ALIVE,
        length: length as i32,
        sync: None,
    };
    let mut head = Vec::with_capacity(LENGTHS + header.encoded_len());
    head.extend((4 + sums.len() as u32 + length as u32).to_be_bytes());
    head.extend((header.encoded_len() as u16).to_be_bytes());
    header.encode(&mut head).expect("a vector grows");
    head
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_packet_comes_back_as_it_was_sent(offset in 0..1_u64 << 40, sums: Vec<u8>, data: Vec<u8>) {
            let (mut sent, mut packet) = (Vec::new(), Packet::default());
            write_packet(&mut sent, 3, offset, &sums, &data).unwrap();
            packet.read(&mut &*sent).unwrap();
            prop_assert_eq!((packet.offset(), packet.sums(), packet.data()), (offset, &*sums, &*data));
            prop_assert_eq!(packet.as_bytes(), &*sent);
            prop_assert!(packet.read(&mut &sent[..sent.len() - 1]).is_err());
        }
    }

    #[test]
    fn a_huge_length_is_refused_before_anything_is_allocated() {
        let mut packet = Packet::default();
        assert_eq!(packet.read(&mut &[0xff; 6][..]).unwrap_err().kind, Kind::Malformed);
        assert_eq!(packet.bytes.capacity(), 0);
    }
}
