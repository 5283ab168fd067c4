//! Tells `bpf/callers.h` which workflows call from other hosts and from which addresses.

use std::net::IpAddr;

use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{HashMap, MapData};

use crate::Error;
use crate::loader::Loaded;

/// Each caller leads to a number, which comes back as [`Identity::Named`](crate::Identity::Named).
pub struct Callers {
    by_connection: HashMap<MapData, u64, u64>,
    by_address: LpmTrie<MapData, [u8; 16], u64>,
}

impl Callers {
    pub(crate) fn open(object: &mut Loaded) -> Result<Self, Error> {
        Ok(Self {
            by_connection: object.map("remote_callers")?,
            by_address: object.map("address_rules")?,
        })
    }

    /// Names the caller of a connection, by its number in a [`CallEnd`](crate::CallEnd).
    pub fn set_connection(&mut self, connection: u64, name: u64) -> Result<(), Error> {
        Ok(self.by_connection.insert(connection, name, 0)?)
    }

    /// A connection that has had a request since it was named keeps its tenant.
    pub fn forget_connection(&mut self, connection: u64) {
        self.by_connection.remove(&connection).ok();
    }

    /// Replaces the rules. Each has a network, the length of its prefix, and a name.
    pub fn set_rules(&mut self, rules: &[(IpAddr, u8, u64)]) -> Result<(), Error> {
        let earlier: Vec<_> = self.by_address.keys().flatten().collect();
        earlier.iter().try_for_each(|key| self.by_address.remove(key))?;
        for (network, length, name) in rules {
            let (network, length) = match network {
                IpAddr::V4(network) => (network.to_ipv6_mapped(), length + 96),
                IpAddr::V6(network) => (*network, *length),
            };
            self.by_address.insert(&Key::new(length.into(), network.octets()), name, 0)?;
        }
        Ok(())
    }
}
