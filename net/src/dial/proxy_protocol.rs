//! The header of the PROXY protocol, which tells a backend the addresses of a client's connection.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

const V2_SIGNATURE: &[u8; 12] = b"\r\n\r\n\0\r\nQUIT\n";
/// The upper four bits are the version, and the lower four the command.
const V2_LOCAL: u8 = 0x20;
const V2_PROXY: u8 = 0x21;
/// The upper four bits are the address family, and the lower four the transport.
const V2_UNSPECIFIED: u8 = 0x00;
const V2_TCP_OVER_IPV4: u8 = 0x11;
const V2_TCP_OVER_IPV6: u8 = 0x21;

/// A version of the PROXY protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyProtocol {
    /// The header is a line of text.
    V1,
    /// The header is binary.
    V2,
}

impl ProxyProtocol {
    /// Returns the header for a client at `client` that has connected to `server`.
    pub fn header(self, client: SocketAddr, server: SocketAddr) -> Vec<u8> {
        let ips = in_one_family([client.ip(), server.ip()]);
        let ports = [client.port(), server.port()];
        match self {
            Self::V1 => {
                let family = if ips[0].is_ipv4() { "TCP4" } else { "TCP6" };
                let line =
                    format!("PROXY {family} {} {} {} {}\r\n", ips[0], ips[1], ports[0], ports[1]);
                line.into_bytes()
            }
            Self::V2 => {
                let family = if ips[0].is_ipv4() { V2_TCP_OVER_IPV4 } else { V2_TCP_OVER_IPV6 };
                let mut addresses = Vec::new();
                for ip in ips {
                    match ip {
                        IpAddr::V4(ip) => addresses.extend(ip.octets()),
                        IpAddr::V6(ip) => addresses.extend(ip.octets()),
                    }
                }
                for port in ports {
                    addresses.extend(port.to_be_bytes());
                }
                v2_header(V2_PROXY, family, &addresses)
            }
        }
    }

    /// Returns the header for a connection that has no client, such as a probe's. `ends` are its
    /// local and remote address, unless an egress proxy hides them.
    ///
    /// Version 2 has a command for this. Version 1 has only `UNKNOWN`, which a server may refuse, so
    /// the connection's own addresses are sent where they are known.
    pub fn header_without_client(self, ends: Option<(SocketAddr, SocketAddr)>) -> Vec<u8> {
        match (self, ends) {
            (Self::V1, Some((local, remote))) => self.header(local, remote),
            (Self::V1, None) => b"PROXY UNKNOWN\r\n".to_vec(),
            (Self::V2, _) => v2_header(V2_LOCAL, V2_UNSPECIFIED, &[]),
        }
    }
}

fn v2_header(command: u8, family: u8, addresses: &[u8]) -> Vec<u8> {
    let length = (addresses.len() as u16).to_be_bytes();
    [V2_SIGNATURE, &[command, family][..], &length, addresses].concat()
}

/// A header has one family for both addresses, which is IPv4 only if both can be written in it.
fn in_one_family(ips: [IpAddr; 2]) -> [IpAddr; 2] {
    let ips = ips.map(|ip| ip.to_canonical());
    if ips.iter().all(IpAddr::is_ipv4) { ips } else { ips.map(|ip| to_ipv6(ip).into()) }
}

fn to_ipv6(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

#[cfg(test)]
mod tests {
    use super::ProxyProtocol::{V1, V2};
    use super::*;

    fn header(version: ProxyProtocol, client: &str, server: &str) -> Vec<u8> {
        version.header(client.parse().unwrap(), server.parse().unwrap())
    }

    #[test]
    fn version_1_has_one_family_and_no_scope() {
        for (client, server, line) in [
            ("192.0.2.1:5", "192.0.2.2:443", "TCP4 192.0.2.1 192.0.2.2 5 443"),
            ("[::ffff:192.0.2.1]:5", "[::ffff:192.0.2.2]:6", "TCP4 192.0.2.1 192.0.2.2 5 6"),
            ("[fe80::1%2]:5", "[fe80::2%2]:6", "TCP6 fe80::1 fe80::2 5 6"),
            ("192.0.2.1:5", "[::1]:6", "TCP6 ::ffff:192.0.2.1 ::1 5 6"),
        ] {
            assert_eq!(header(V1, client, server), format!("PROXY {line}\r\n").as_bytes());
        }
        assert_eq!(V1.header_without_client(None), b"PROXY UNKNOWN\r\n");
    }

    #[test]
    fn version_2_gives_the_length_of_its_addresses() {
        let ipv4 = header(V2, "192.0.2.1:5", "192.0.2.2:443");
        assert_eq!(ipv4[12..], [0x21, 0x11, 0, 12, 192, 0, 2, 1, 192, 0, 2, 2, 0, 5, 1, 187]);
        let ipv6 = header(V2, "[::1]:5", "[::2]:6");
        assert_eq!((&ipv6[12..16], ipv6.len()), (&[0x21, 0x21, 0, 36][..], 16 + 36));
        assert_eq!(V2.header_without_client(None)[12..], [0x20, 0, 0, 0]);
    }
}
