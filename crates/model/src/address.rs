//! Which addresses a tracker may dial, and which may be declared as backends.

use std::net::IpAddr;

use ipnet::IpNet;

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

/// Whether `address` can be one backend's own. Link-local addresses are refused because cloud
/// metadata services live there; the unspecified address would reach the tracker's own host.
pub fn is_dialable(address: IpAddr) -> bool {
    let special = match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast() || v4.is_unspecified(),
        IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.is_unspecified(),
    };
    !special && !address.to_canonical().is_multicast()
}

/// Returns `address` in canonical form if it is dialable and in one of the `allowed` networks.
pub fn check_declared(address: IpAddr, allowed: &[IpNet]) -> Result<IpAddr, AddressError> {
    let address = address.to_canonical();
    if !is_dialable(address) {
        return Err(AddressError::NeverDialled(address));
    }
    if allowed.iter().any(|network| network.contains(&address)) {
        return Ok(address);
    }
    let listed: Vec<String> = allowed.iter().map(IpNet::to_string).collect();
    let allowed = if listed.is_empty() { "none are set".to_owned() } else { listed.join(",") };
    Err(AddressError::Outside { address, allowed })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(address: &str, allowed: &[&str]) -> Result<String, AddressError> {
        let allowed: Vec<IpNet> = allowed.iter().map(|network| network.parse().unwrap()).collect();
        check_declared(address.parse().unwrap(), &allowed).map(|address| address.to_string())
    }

    #[test]
    fn a_mapped_address_is_judged_as_the_address_it_maps() {
        let loopback = ["127.0.0.0/8", "::1/128"];
        assert_eq!(check("::ffff:127.0.0.9", &loopback).unwrap(), "127.0.0.9");
        assert!(matches!(check("::ffff:192.0.2.1", &loopback), Err(AddressError::Outside { .. })));
    }

    #[test]
    fn no_network_allows_a_special_address() {
        let everything = ["0.0.0.0/0", "::/0"];
        assert!(check("192.0.2.1", &everything).is_ok());
        for address in [
            "169.254.0.1",
            "::ffff:169.254.0.1",
            "fe80::1",
            "0.0.0.0",
            "::",
            "224.0.0.1",
            "255.255.255.255",
        ] {
            assert!(matches!(check(address, &everything), Err(AddressError::NeverDialled(_))));
        }
    }
}
