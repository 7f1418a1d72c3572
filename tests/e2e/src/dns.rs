//! A name server whose answers change on command.

use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use hawser_rig::{Host, hawser_binary};
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

use crate::{after_mounts, covering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DnsFault {
    Silence,
    ServerFailure,
    NoSuchName,
}

#[derive(Default)]
struct Zone {
    /// Addresses and their TTL in seconds.
    names: HashMap<String, (Vec<IpAddr>, u32)>,
    fault: Option<DnsFault>,
    lookups: usize,
}

pub struct NameServer(Arc<Mutex<Zone>>);

impl NameServer {
    /// Listens on 127.0.0.1:53 in the network namespace of the calling thread.
    pub fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let zone = Arc::<Mutex<Zone>>::default();
        let served = Arc::downgrade(&zone);
        thread::spawn(move || {
            let mut packet = [0; 1500];
            while let Some(zone) = served.upgrade() {
                let Ok((length, client)) = socket.recv_from(&mut packet) else { continue };
                let query = Message::from_vec(&packet[..length]).unwrap();
                if let Some(response) = zone.lock().unwrap().answer(query) {
                    socket.send_to(&response.to_vec().unwrap(), client).unwrap();
                }
            }
        });
        Self(zone)
    }

    /// Returns a command that runs hawser with the name server on `host` as its only resolver.
    pub fn client(host: &Host) -> Command {
        let settings = "nameserver 127.0.0.1\noptions timeout:1";
        after_mounts(host, &covering("/etc/resolv.conf", settings), hawser_binary())
    }

    pub fn set(&self, name: &str, addresses: &[IpAddr], ttl_seconds: u32) {
        self.0.lock().unwrap().names.insert(format!("{name}."), (addresses.to_vec(), ttl_seconds));
    }

    pub fn set_fault(&self, fault: Option<DnsFault>) {
        self.0.lock().unwrap().fault = fault;
    }

    /// Returns how many queries for an A record have arrived.
    pub fn lookups(&self) -> usize {
        self.0.lock().unwrap().lookups
    }
}

impl Zone {
    fn answer(&mut self, query: Message) -> Option<Message> {
        let name = query.queries[0].name().clone();
        let kind = query.queries[0].query_type();
        if kind == RecordType::A {
            self.lookups += 1;
        }
        let mut response = query.into_response();
        match (self.fault, self.names.get(&name.to_lowercase().to_string())) {
            (Some(DnsFault::Silence), _) => return None,
            (Some(DnsFault::ServerFailure), _) => {
                response.metadata.response_code = ResponseCode::ServFail;
            }
            (Some(DnsFault::NoSuchName), _) | (None, None) => {
                response.metadata.response_code = ResponseCode::NXDomain;
            }
            (None, Some((addresses, ttl))) => {
                let data = addresses.iter().map(|&ip| RData::from(ip));
                let data = data.filter(|data| data.record_type() == kind);
                response.add_answers(data.map(|data| Record::from_rdata(name.clone(), *ttl, data)));
            }
        }
        Some(response)
    }
}
