//! Converts between a server's index and its address.

use std::net::SocketAddr;

use hawser_health::Address;

pub(crate) fn address_of(server: usize) -> SocketAddr {
    ([10, 0, 0, server as u8], 6443).into()
}

pub(crate) fn index_of(address: Address) -> usize {
    match address {
        Address::Ip(SocketAddr::V4(address)) => address.ip().octets()[3].into(),
        _ => unreachable!("simulated servers have IPv4 addresses"),
    }
}
