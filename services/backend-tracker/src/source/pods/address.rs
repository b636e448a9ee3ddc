//! Reads a Pod's IP address as Kubernetes does.

use std::net::IpAddr;

/// The API server accepts leading zeros, and Kubernetes reads them as decimal: `10.0.0.077` is
/// `10.0.0.77`. It also takes an IPv4 address that is written as IPv6 to be IPv4.
pub(super) fn parse_address(text: &str) -> Option<IpAddr> {
    let without_zeros =
        || -> String { text.split_inclusive(['.', ':']).map(without_leading_zeros).collect() };
    text.parse::<IpAddr>().or_else(|_| without_zeros().parse()).ok().map(|ip| ip.to_canonical())
}

/// `part` is a number and the separator after it. Its last digit stays.
fn without_leading_zeros(part: &str) -> &str {
    let digits = part.trim_end_matches(['.', ':']).len();
    let zeros = part.len() - part.trim_start_matches('0').len();
    &part[zeros.min(digits.saturating_sub(1))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leading_zeros_are_decimal() {
        for (text, expected) in [
            ("127.22.2.077", "127.22.2.77"),
            ("010.000.0.00100", "10.0.0.100"),
            ("::ffff:10.01.0.1", "10.1.0.1"),
            ("0fd00::00000:1", "fd00::1"),
        ] {
            assert_eq!(parse_address(text), Some(expected.parse().unwrap()));
        }
        assert_eq!(["", "10.0.0", "10.0.0.0256", "0é", "10..0.1"].map(parse_address), [None; 5]);
    }
}
