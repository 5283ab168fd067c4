//! IP networks in CIDR notation.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{Context, ensure};

/// A network with no host bits set. An IPv4-mapped one is held as IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet {
    pub network: IpAddr,
    pub prefix: u8,
}

impl FromStr for Subnet {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
        let address: IpAddr = address.parse().ok().with_context(|| {
            format!("{text:?} is not an IP address or a network, such as 10.1.2.3 or 10.0.0.0/8")
        })?;
        let bits = if address.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Some(bits), |it| it.parse::<u8>().ok().filter(|it| *it <= bits));
        let prefix =
            prefix.with_context(|| format!("the prefix length in {text:?} must be 0 to {bits}"))?;

        let mask = u128::MAX.unbounded_shl((bits - prefix).into());
        let network: IpAddr = match address {
            IpAddr::V4(v4) => Ipv4Addr::from_bits(v4.to_bits() & mask as u32).into(),
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() & mask).into(),
        };
        ensure!(
            network == address,
            "{text} has host bits set; write {network}/{prefix} for the network, or {address} for the host"
        );
        let canonical = network.to_canonical();
        Ok(Self { network: canonical, prefix: prefix - if canonical == network { 0 } else { 96 } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> String {
        let subnet = text.parse::<Subnet>();
        subnet.map_or_else(|why| why.to_string(), |it| format!("{}/{}", it.network, it.prefix))
    }

    #[test]
    fn addresses_and_networks_of_both_families_parse() {
        for text in ["10.0.0.0/8", "0.0.0.0/0", "fd00::/8", "::/0"] {
            assert_eq!(parsed(text), text);
        }
        assert_eq!(parsed("10.1.2.3"), "10.1.2.3/32");
        assert_eq!(parsed("FD00::1"), "fd00::1/128");
        assert_eq!(parsed("::ffff:10.0.0.0/104"), "10.0.0.0/8");
    }

    #[test]
    fn a_mistake_is_named() {
        assert!(parsed("db-3").contains("not an IP address"));
        assert!(parsed("10.0.0.0/33").contains("0 to 32") && parsed("::/").contains("0 to 128"));
        assert!(parsed("10.1.2.3/8").contains("write 10.0.0.0/8"));
        assert!(parsed("::ffff:0.0.0.0/95").contains("host bits"));
    }
}
