//! The flag `--declared-cidrs`. The rule that it sets is in [`readyline_model::address`].

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use readyline_model::address::{AddressError, check_declared};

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

fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    text.trim().parse().map_err(|_| "expected a network such as 10.0.0.0/8 or fd00::/8")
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
        check_declared(address, &self.networks)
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
    fn loopback_is_allowed_only_where_no_network_is_given() {
        let loopback = DeclaredCidrs::default().or_loopback();
        assert!(check(&loopback, "127.0.0.9").is_ok() && check(&loopback, "::1").is_ok());
        let given = DeclaredCidrs { networks: vec!["192.0.2.0/24".parse().unwrap()] };
        assert!(check(&given.or_loopback(), "127.0.0.9").is_err());
    }
}
