//! Which addresses may be declared as backends, and so dialled by a tracker.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// The networks in which backends may be declared.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct DeclaredCidrs {
    /// Networks in which backends may be declared, such as 10.0.0.0/8,fd00::/8 [default: none;
    /// loopback under `readyline up`]
    #[arg(
        long = "declared-cidrs",
        env = "READYLINE_DECLARED_CIDRS",
        value_name = "CIDR",
        value_delimiter = ',',
        value_parser = parse_network
    )]
    networks: Vec<IpNet>,
}

/// Why an address may not be declared.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    /// No setting allows it.
    #[error("{0} is link-local, multicast, broadcast or unspecified, and is never dialled")]
    NeverDialled(IpAddr),
    /// It is outside the allowed networks.
    #[error("{address} is outside --declared-cidrs ({allowed})")]
    Outside {
        /// The address.
        address: IpAddr,
        /// The allowed networks, as a list.
        allowed: String,
    },
}

fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    text.trim().parse().map_err(|_| "expected a network such as 10.0.0.0/8 or fd00::/8")
}

/// Whether `address` can be one backend's own. Link-local addresses are refused because cloud
/// metadata services live there; the unspecified address would reach the tracker's own host.
pub fn is_dialable(address: IpAddr) -> bool {
    let special = match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast() || v4.is_unspecified(),
        IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.is_unspecified(),
    };
    !special && !address.to_canonical().is_multicast()
}

impl DeclaredCidrs {
    /// Whether no address at all may be declared.
    pub fn is_empty(&self) -> bool {
        self.networks.is_empty()
    }

    /// These networks, or the loopback ones if there are none.
    pub fn or_loopback(mut self) -> Self {
        if self.networks.is_empty() {
            self.networks = vec![
                IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8).trunc(),
                IpNet::new_assert(Ipv6Addr::LOCALHOST.into(), 128),
            ];
        }
        self
    }

    /// Returns `address` in canonical form if it may be declared.
    pub fn check(&self, address: IpAddr) -> Result<IpAddr, AddressError> {
        let address = address.to_canonical();
        if !is_dialable(address) {
            return Err(AddressError::NeverDialled(address));
        }
        if self.networks.iter().any(|network| network.contains(&address)) {
            return Ok(address);
        }
        let listed: Vec<String> = self.networks.iter().map(IpNet::to_string).collect();
        let allowed = if listed.is_empty() { "none are set".to_owned() } else { listed.join(",") };
        Err(AddressError::Outside { address, allowed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(cidrs: &DeclaredCidrs, address: &str) -> Result<String, AddressError> {
        cidrs.check(address.parse().unwrap()).map(|address| address.to_string())
    }

    #[test]
    fn nothing_is_allowed_by_default() {
        let error = check(&DeclaredCidrs::default(), "127.0.0.1").unwrap_err();
        assert_eq!(error.to_string(), "127.0.0.1 is outside --declared-cidrs (none are set)");
    }

    #[test]
    fn a_mapped_address_is_judged_as_the_address_it_maps() {
        let cidrs = DeclaredCidrs::default().or_loopback();
        assert_eq!(check(&cidrs, "::ffff:127.0.0.9").unwrap(), "127.0.0.9");
        assert!(matches!(check(&cidrs, "::ffff:192.0.2.1"), Err(AddressError::Outside { .. })));
    }

    #[test]
    fn no_network_allows_a_special_address() {
        let networks = vec!["0.0.0.0/0".parse().unwrap(), "::/0".parse().unwrap()];
        let cidrs = DeclaredCidrs { networks };
        assert!(check(&cidrs, "192.0.2.1").is_ok());
        for address in [
            "169.254.0.1",
            "::ffff:169.254.0.1",
            "fe80::1",
            "0.0.0.0",
            "::",
            "224.0.0.1",
            "255.255.255.255",
        ] {
            assert!(matches!(check(&cidrs, address), Err(AddressError::NeverDialled(_))));
        }
    }
}
