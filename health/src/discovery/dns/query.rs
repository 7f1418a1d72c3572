//! Puts one question to the name servers, in their order.
//!
//! hickory encodes and decodes the messages. Its resolver is not used, because that cannot reach a
//! link-local server such as `fe80::1%eth0`, and lets a later server deny a name that a slow earlier
//! one knows.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::unix::net::UnixDatagram;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use hickory_proto::op::{Edns, Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{Instant, timeout, timeout_at};

use super::error::ResolveError;
use super::resolv_conf::{NameServer, ResolvConf};

/// How long a server has before the next one is asked too.
const NEXT_SERVER_DELAY: Duration = Duration::from_millis(500);
/// A datagram is first resent after this time, and then after each `timeout` of `resolv.conf`.
const FIRST_RESEND_DELAY: Duration = Duration::from_secs(1);
/// A datagram of this size crosses any IPv6 path without fragments.
const EDNS_PAYLOAD_BYTES: u16 = 1232;
const DATAGRAM_BYTES_MAX: usize = 4096;
const PORT: u16 = 53;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Family {
    Ipv4,
    Ipv6,
}

/// A name's addresses of one family, of which it may have none.
pub(super) struct Records {
    pub(super) family: Family,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) ttl: Duration,
    pub(super) name_exists: bool,
}

impl Records {
    pub(super) fn none(family: Family) -> Self {
        Self { family, addresses: Vec::new(), ttl: Duration::MAX, name_exists: false }
    }

    fn of(response: &Message, family: Family) -> Self {
        let mut records = Self::none(family);
        records.name_exists = response.metadata.response_code == ResponseCode::NoError;
        // The answers are the chain of aliases, followed by the addresses at its end.
        for record in &response.answers {
            let address = record.data.ip_addr();
            records.addresses.extend(address.filter(|ip| ip.is_ipv4() == (family == Family::Ipv4)));
            records.ttl = records.ttl.min(Duration::from_secs(record.ttl.into()));
        }
        records
    }
}

/// The name servers, for the queries of one lookup.
pub(super) struct NameServers {
    conf: Arc<ResolvConf>,
    /// The indexes of the servers that let a query time out while a later one denied the name. The
    /// rest of the search list does not wait for them again.
    silent: RefCell<HashSet<(usize, Family)>>,
}

impl NameServers {
    pub(super) fn new(conf: Arc<ResolvConf>) -> Self {
        Self { conf, silent: RefCell::default() }
    }

    /// Addresses count from whichever server gives them first. That there are none counts only once
    /// every earlier server has failed or timed out, because a private zone may be on those alone.
    pub(super) async fn ask(&self, name: &Name, family: Family) -> Result<Records, ResolveError> {
        if family == Family::Ipv6 && self.conf.ipv4_only {
            return Ok(Records::none(family));
        }
        let count = self.conf.servers.len();
        let ask_server = async |index| (index, self.ask_server(index, name, family).await);
        let mut pending = FuturesUnordered::new();
        // Each server that has been asked has the time until which it is awaited, or `None`.
        let mut awaited_until = Vec::new();
        let mut denial: Option<(usize, Records)> = None;
        let mut fallback = Err(ResolveError::NoSuchName);
        loop {
            let mut wake_at = None;
            if let Some((denier, _)) = denial {
                wake_at = awaited_until[..denier].iter().copied().max().flatten();
                if wake_at.is_none_or(|wake_at| wake_at <= Instant::now()) {
                    let silent = (0..denier).filter(|&index| awaited_until[index].is_some());
                    self.silent.borrow_mut().extend(silent.map(|index| (index, family)));
                    break;
                }
            } else if awaited_until.len() < count {
                let index = awaited_until.len();
                let was_silent = self.silent.borrow().contains(&(index, family));
                let now = Instant::now();
                pending.push(ask_server(index));
                awaited_until.push(if was_silent { None } else { Some(now + self.conf.timeout) });
                wake_at = Some(if was_silent { now } else { now + NEXT_SERVER_DELAY });
            }
            let next = match wake_at {
                Some(wake_at) => timeout_at(wake_at, pending.next()).await,
                None => Ok(pending.next().await),
            };
            let (index, result) = match next {
                Ok(Some(next)) => next,
                Ok(None) => break,
                Err(_) => continue,
            };
            awaited_until[index] = None;
            match result {
                Ok(response) => {
                    let records = Records::of(&response, family);
                    if !records.addresses.is_empty() {
                        return Ok(records);
                    } else if is_referral(&response) {
                        fallback = Ok(records);
                    } else if denial.as_ref().is_none_or(|&(denier, _)| index < denier) {
                        denial = Some((index, records));
                    }
                }
                // The first server's error is the one to show.
                Err(error) if index == 0 => fallback = fallback.or(Err(error)),
                Err(_) => {}
            }
        }
        denial.map_or(fallback, |(_, records)| Ok(records))
    }

    async fn ask_server(
        &self,
        index: usize,
        name: &Name,
        family: Family,
    ) -> Result<Message, ResolveError> {
        let name_server = &self.conf.servers[index];
        let server = name_server.address;
        let kind = if family == Family::Ipv4 { RecordType::A } else { RecordType::AAAA };
        let deadline = Instant::now() + self.conf.timeout * self.conf.attempts;
        let mut error = ResolveError::ServerSilent(server);
        for _ in 0..self.conf.attempts {
            let mut query = Message::query();
            query.metadata.recursion_desired = true;
            query.add_query(Query::query(name.clone(), kind));
            error = match timeout_at(deadline, exchange(&self.conf, name_server, &query)).await {
                Ok(Ok(response)) if is_answer(&response) => return Ok(response),
                Ok(Ok(response)) => {
                    ResolveError::ServerFailed { server, code: response.metadata.response_code }
                }
                Ok(Err(error)) => ResolveError::ServerUnreachable { server, error },
                Err(_) => break,
            };
        }
        Err(error)
    }
}

fn is_answer(response: &Message) -> bool {
    matches!(response.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain)
}

/// A server that neither has the zone nor recurses says nothing about the name.
fn is_referral(response: &Message) -> bool {
    let metadata = &response.metadata;
    metadata.response_code == ResponseCode::NoError
        && !metadata.authoritative
        && !metadata.recursion_available
}

async fn exchange(conf: &ResolvConf, server: &NameServer, query: &Message) -> io::Result<Message> {
    let address = socket_address(server)?;
    if conf.tcp_only {
        return over_tcp(address, query).await;
    }
    let response = over_udp(address, query, conf.timeout).await?;
    if !response.metadata.truncation {
        return Ok(response);
    }
    // Some networks block DNS over TCP and some drop EDNS, so a long answer is sought in both ways.
    let mut edns = Edns::new();
    edns.set_max_payload(EDNS_PAYLOAD_BYTES);
    let mut extended = query.clone();
    extended.set_edns(edns);
    let is_complete = |response: &Message| is_answer(response) && !response.metadata.truncation;
    let by_edns = pin!(over_udp(address, &extended, conf.timeout));
    match select(by_edns, pin!(over_tcp(address, query))).await {
        Either::Left((Ok(response), _)) if is_complete(&response) => Ok(response),
        Either::Left((_, by_tcp)) => by_tcp.await,
        Either::Right((Ok(response), _)) => Ok(response),
        Either::Right((Err(error), by_edns)) => by_edns.await.ok().filter(is_complete).ok_or(error),
    }
}

/// The interface is looked up for each query, because it may appear after `resolv.conf` names it.
fn socket_address(server: &NameServer) -> io::Result<SocketAddr> {
    match (server.address, &server.zone) {
        (IpAddr::V6(address), Some(zone)) if address.is_unicast_link_local() => {
            let interface = match zone.parse() {
                Ok(number) => number,
                Err(_) => rustix::net::netdevice::name_to_index(UnixDatagram::unbound()?, zone)?,
            };
            Ok(SocketAddrV6::new(address, PORT, 0, interface).into())
        }
        (address, _) => Ok(SocketAddr::new(address, PORT)),
    }
}

/// Each query has a socket of its own, and so a random port. The caller's deadline ends the loops.
async fn over_udp(server: SocketAddr, query: &Message, resend: Duration) -> io::Result<Message> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.connect(server).await?;
    let datagram = query.to_vec().map_err(io::Error::other)?;
    let mut wait = FIRST_RESEND_DELAY;
    loop {
        socket.send(&datagram).await?;
        if let Ok(result) = timeout(wait, receive(&socket, query)).await {
            return result;
        }
        wait = resend;
    }
}

/// Ignores every datagram that is not the response to `query`, since it may be forged.
async fn receive(socket: &UdpSocket, query: &Message) -> io::Result<Message> {
    let mut buffer = vec![0; DATAGRAM_BYTES_MAX];
    loop {
        let length = socket.recv(&mut buffer).await?;
        if let Some(response) = parse_response(&buffer[..length], query) {
            return Ok(response);
        }
    }
}

async fn over_tcp(server: SocketAddr, query: &Message) -> io::Result<Message> {
    let message = query.to_vec().map_err(io::Error::other)?;
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&[&length.to_be_bytes(), message.as_slice()].concat()).await?;
    let mut buffer = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut buffer).await?;
    parse_response(&buffer, query).ok_or_else(|| ErrorKind::InvalidData.into())
}

fn parse_response(bytes: &[u8], query: &Message) -> Option<Message> {
    const HEADER_BYTES: usize = 12;
    const RECORD_COUNTS_AT: usize = 6;
    let response = Message::from_vec(bytes).ok().or_else(|| {
        // A server may cut a long response in the middle of a record. Its question still parses.
        let mut bytes = bytes.to_vec();
        bytes.get_mut(RECORD_COUNTS_AT..HEADER_BYTES)?.fill(0);
        Message::from_vec(&bytes).ok().filter(|response| response.metadata.truncation)
    })?;
    // A server that refuses a query need not repeat the question.
    let is_bare_error = response.queries.is_empty() && !is_answer(&response);
    let is_ours = response.metadata.id == query.metadata.id
        && response.metadata.message_type == MessageType::Response
        && (response.queries == query.queries || is_bare_error);
    is_ours.then_some(response)
}
