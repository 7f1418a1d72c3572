//! Why a name did not resolve.

use std::io;
use std::net::IpAddr;

use hickory_proto::op::ResponseCode;

use crate::text::plain;

/// In each message, "it" is the name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ResolveError {
    #[error("there is no such name")]
    NoSuchName,
    #[error("it has no address")]
    NoAddress,
    #[error("{0} cannot be read in time")]
    FileTimeout(&'static str),
    #[error("{path} cannot be read: {}", plain(error))]
    FileUnreadable { path: &'static str, error: io::Error },
    #[error("name server {0} does not answer")]
    ServerSilent(IpAddr),
    #[error("name server {server} cannot be asked: {}", plain(error))]
    ServerUnreachable { server: IpAddr, error: io::Error },
    #[error("name server {server} answered: {code}")]
    ServerFailed { server: IpAddr, code: ResponseCode },
}
