//! Lists and destroys TCP sockets over netlink, as `ss` and `ss --kill` do. See sock_diag(7).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use hawser_net::moves::Activity;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::tcp_socket::{Family, Filter, SOCKETS_MAX, SocketId, TcpSocket};

const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;

const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_DUMP: u16 = 0x300;

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const IPPROTO_TCP: u8 = 6;
/// The attribute that holds a `struct tcp_info`.
const INET_DIAG_INFO: u16 = 2;

/// The sizes of `struct nlmsghdr`, `inet_diag_req_v2`, `inet_diag_msg` and `rtattr`.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = 56;
const SOCKET_BYTES: usize = 72;
const ATTRIBUTE_HEADER_BYTES: usize = 4;
/// The kernel never sends a longer datagram in a dump.
const DATAGRAM_BYTES_MAX: usize = 32 * 1024;

pub(super) struct Client {
    /// The kernel answers within our own system calls, so this never has to wait.
    socket: OwnedFd,
    datagram: Vec<u8>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Progress {
    MoreFollows,
    Complete,
}

impl Client {
    pub(super) fn open() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let protocol = Some(netlink::SOCK_DIAG);
        let socket = net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, protocol)?;
        Ok(Self { socket, datagram: vec![0; DATAGRAM_BYTES_MAX] })
    }

    pub(super) fn dump(&mut self, filter: Filter) -> io::Result<Vec<TcpSocket>> {
        let family = match filter.family {
            Family::V4 => AF_INET,
            Family::V6 => AF_INET6,
        };
        let mut bytes = [0; 48];
        bytes[0..2].copy_from_slice(&filter.local_port.unwrap_or(0).to_be_bytes());
        bytes[2..4].copy_from_slice(&filter.remote_port.unwrap_or(0).to_be_bytes());
        let states = 1 << filter.state as u32;
        let request = request(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, states, SocketId { family, bytes });
        Ok(self.exchange(&request)?)
    }

    pub(super) fn destroy(&mut self, id: SocketId) -> Result<(), Errno> {
        self.exchange(&request(SOCK_DESTROY, NLM_F_ACK, u32::MAX, id))?;
        Ok(())
    }

    fn exchange(&mut self, request: &[u8]) -> Result<Vec<TcpSocket>, Errno> {
        net::send(&self.socket, request, SendFlags::empty())?;
        let mut sockets = Vec::new();
        while sockets.len() < SOCKETS_MAX {
            let (length, _) = net::recv(&self.socket, &mut self.datagram[..], RecvFlags::empty())?;
            if parse_replies(&self.datagram[..length], &mut sockets)? == Progress::Complete {
                break;
            }
        }
        Ok(sockets)
    }
}

/// Encodes a `struct nlmsghdr` and a `struct inet_diag_req_v2`.
fn request(kind: u16, flags: u16, states: u32, id: SocketId) -> Vec<u8> {
    let length = (HEADER_BYTES + REQUEST_BYTES) as u32;
    let wanted_attributes = 1 << (INET_DIAG_INFO - 1);
    let mut message = Vec::new();
    message.extend(length.to_ne_bytes());
    message.extend(kind.to_ne_bytes());
    message.extend((NLM_F_REQUEST | flags).to_ne_bytes());
    // The sequence number and the sender are not needed with one request at a time.
    message.extend([0; 8]);
    message.extend([id.family, IPPROTO_TCP, wanted_attributes, 0]);
    message.extend(states.to_ne_bytes());
    message.extend(id.bytes);
    message
}

/// Adds the sockets in one datagram to `sockets`.
pub(super) fn parse_replies(
    mut datagram: &[u8],
    sockets: &mut Vec<TcpSocket>,
) -> Result<Progress, Errno> {
    loop {
        let (kind, body, rest) = split_message(datagram).ok_or(Errno::BADMSG)?;
        if kind == NLMSG_DONE || kind == NLMSG_ERROR {
            // Both begin with a negated error number, which is zero for success.
            let status = i32::from_ne_bytes(bytes_at(body, 0).ok_or(Errno::BADMSG)?);
            return match status {
                0 => Ok(Progress::Complete),
                -4095..0 => Err(Errno::from_raw_os_error(-status)),
                _ => Err(Errno::BADMSG),
            };
        }
        sockets.push(parse_socket(body).ok_or(Errno::BADMSG)?);
        if rest.is_empty() {
            return Ok(Progress::MoreFollows);
        }
        datagram = rest;
    }
}

/// Returns the first message's type and body, and the bytes after that message.
fn split_message(datagram: &[u8]) -> Option<(u16, &[u8], &[u8])> {
    let length = u32_at(datagram, 0)? as usize;
    let kind = u16::from_ne_bytes(bytes_at(datagram, 4)?);
    let body = datagram.get(HEADER_BYTES..length)?;
    let rest = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((kind, body, rest))
}

/// Parses a `struct inet_diag_msg` and the attributes after it.
fn parse_socket(body: &[u8]) -> Option<TcpSocket> {
    let id = SocketId { family: *body.first()?, bytes: bytes_at(body, 4)? };
    let local_port = u16::from_be_bytes(bytes_at(&id.bytes, 0)?);
    let remote_port = u16::from_be_bytes(bytes_at(&id.bytes, 2)?);
    let local_ip = match id.family {
        AF_INET => IpAddr::from(bytes_at::<4>(&id.bytes, 4)?),
        _ => IpAddr::from(bytes_at::<16>(&id.bytes, 4)?).to_canonical(),
    };
    let receive_queue = u32_at(body, 56)?;
    let send_queue = u32_at(body, 60)?;
    let inode = u32_at(body, 68)?;

    let has_queued_bytes = receive_queue > 0 || send_queue > 0;
    let tcp_info = find_attribute(body.get(SOCKET_BYTES..)?, INET_DIAG_INFO);
    Some(TcpSocket {
        local: SocketAddr::new(local_ip, local_port),
        remote_port,
        inode: inode.into(),
        activity: tcp_info.and_then(|tcp_info| parse_activity(tcp_info, has_queued_bytes)),
        id: Some(id),
    })
}

/// The socket is a listener's, so what it receives is a request, and what it sends is an answer.
fn parse_activity(tcp_info: &[u8], has_queued_bytes: bool) -> Option<Activity> {
    let last_data_sent = u32_at(tcp_info, 44)?;
    let last_data_recv = u32_at(tcp_info, 52)?;
    Some(Activity {
        idle_for: Duration::from_millis(last_data_sent.min(last_data_recv).into()),
        is_answered: last_data_sent <= last_data_recv,
        has_queued_bytes,
    })
}

fn find_attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(bytes_at(attributes, 0)?));
        let kind = u16::from_ne_bytes(bytes_at(attributes, 2)?);
        let value = attributes.get(ATTRIBUTE_HEADER_BYTES..length)?;
        if kind == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes_at(bytes, offset).map(u32::from_ne_bytes)
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
