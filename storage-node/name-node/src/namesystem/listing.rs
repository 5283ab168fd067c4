//! A page of a directory. Each entry is encoded as it is made, in the buffers of the one before:
//! a message that held them all would cost several times as much to build and to measure.

use prost::Message;
use tenantry_hdfs::Result;
use tenantry_hdfs::wire::{FileStatus, List, Listing};

use super::Namesystem;
use super::access::{EXECUTE, READ};
use crate::caller::Caller;
use crate::status_encoder::Encoder;

/// A page ends after this many entries, or as many located blocks.
const PAGE: usize = 1000;
/// The most entries of a directory that is listed inline.
const SHORT: usize = 128;
const USUAL_ENTRY_BYTES: usize = 96;
/// Protobuf's key for a message in field 1, where a listing has its entries and a reply its listing.
const FIRST_FIELD: u8 = 1 << 3 | 2;

impl Namesystem {
    /// Whether it takes only microseconds. Locations need a signed token for each block.
    pub fn is_short(&self, caller: &Caller, request: &List) -> bool {
        let target = self.walk(&caller.user, &request.path).ok().and_then(|walk| walk.target());
        !request.with_locations && target.is_none_or(|id| self.tree[id].children().len() <= SHORT)
    }

    /// An encoded `MaybeListing`.
    pub fn list(&self, caller: &Caller, request: &List) -> Result<Vec<u8>> {
        let Some(target) = self.walk(&caller.user, &request.path)?.target() else {
            return Ok(Vec::new());
        };
        let mut rest = match self.tree[target].directory() {
            None => &[target][..],
            Some(directory) => {
                self.require(&caller.user, target, READ | EXECUTE)?;
                let start = self.tree.search(target, &request.after);
                &directory.children[start.map_or_else(|at| at, |at| at + 1)..]
            }
        };
        let mut listing = Vec::with_capacity(rest.len().min(PAGE) * USUAL_ENTRY_BYTES);
        let (mut entry, mut encoder, mut size) = (FileStatus::default(), Encoder::default(), 0);
        while size < PAGE
            && let Some(&id) = rest.split_off_first()
        {
            self.fill_status(id, if id == target { "" } else { &self.tree[id].name }, &mut entry);
            if request.with_locations {
                entry.locations = self.locations_shown(caller, id);
            }
            size += entry.locations.as_ref().map_or(1, |located| located.blocks.len().max(1));
            listing.push(FIRST_FIELD);
            encoder.encode_length_delimited(&entry, &mut listing);
        }
        let end = Listing { entries: Vec::new(), remaining: rest.len() as u32 };
        end.encode(&mut listing).expect("a vector grows");

        let mut head = vec![FIRST_FIELD];
        prost::encode_length_delimiter(listing.len(), &mut head).expect("a vector grows");
        Ok([head, listing].concat())
    }
}
