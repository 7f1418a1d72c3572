//! The `etcd` probe. RKE2 and k3s serve only gRPC on the client port, and etcd's standard health
//! service says SERVING even without a quorum.

use std::fmt;
use std::num::ParseIntError;

use prost::Message;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::grpc::{self, GrpcError};
use crate::judge::Outcome;
use crate::transport::TransportError;

const STATUS: &str = "/etcdserverpb.Maintenance/Status";
const RANGE: &str = "/etcdserverpb.KV/Range";
const MEMBER_LIST: &str = "/etcdserverpb.Cluster/MemberList";

/// It is shown and saved in hex, as `etcdctl` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct EtcdClusterId(pub(crate) u64);

impl fmt::Display for EtcdClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl From<EtcdClusterId> for String {
    fn from(id: EtcdClusterId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for EtcdClusterId {
    type Error = ParseIntError;

    fn try_from(hex: String) -> Result<Self, ParseIntError> {
        u64::from_str_radix(&hex, 16).map(Self)
    }
}

/// What a member that has a quorum says of its cluster.
pub(crate) struct EtcdView {
    pub(crate) cluster_id: EtcdClusterId,
    pub(crate) member_id: u64,
    /// The IDs of all members. It is empty if the list could not be had.
    pub(crate) members: Vec<u64>,
}

#[derive(Clone, Copy, Message)]
pub(crate) struct ResponseHeader {
    #[prost(uint64, tag = "1")]
    pub(crate) cluster_id: u64,
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

#[derive(Message)]
pub(crate) struct MemberListResponse {
    #[prost(message, optional, tag = "1")]
    pub(crate) header: Option<ResponseHeader>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) members: Vec<Member>,
}

#[derive(Message)]
pub(crate) struct Member {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, repeated, tag = "4")]
    pub(crate) client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub(crate) is_learner: bool,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    header: Option<ResponseHeader>,
    #[prost(uint64, tag = "4")]
    leader: u64,
    #[prost(bool, tag = "10")]
    is_learner: bool,
}

/// A range request is linearizable by default, so it succeeds only with a quorum.
#[derive(Message)]
struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bool, tag = "9")]
    count_only: bool,
}

/// Any reply passes, even an error.
pub(super) async fn heartbeat(connection: &mut Connection) -> Result<Outcome, TransportError> {
    let _ = grpc::call::<()>(connection, STATUS, &()).await?;
    Ok(Outcome::Passed)
}

/// Sets `view` if the member passes.
pub(super) async fn readiness(
    connection: &mut Connection,
    view: &mut Option<EtcdView>,
) -> Result<Outcome, TransportError> {
    let status: StatusResponse = match grpc::call(connection, STATUS, &()).await? {
        Ok(status) => status,
        Err(error) => return Ok(outcome_of(&error)),
    };
    if status.is_learner {
        return Ok(Outcome::Unfit("it is a learner".to_owned()));
    }
    if status.leader == 0 {
        return Ok(Outcome::Failed("it has no leader".to_owned()));
    }
    let read = RangeRequest { key: b"health".to_vec(), count_only: true };
    match grpc::call::<()>(connection, RANGE, &read).await? {
        // If the identity may not read, the status alone decides.
        Ok(()) | Err(GrpcError::Denied { .. }) => {}
        Err(error) => return Ok(outcome_of(&error)),
    }
    if let Some(header) = status.header {
        // The list is asked for after the read, so it has every change that was made before that.
        let list = member_list(connection).await?.unwrap_or_default();
        *view = Some(EtcdView {
            cluster_id: EtcdClusterId(header.cluster_id),
            member_id: header.member_id,
            members: list.members.iter().map(|member| member.id).collect(),
        });
    }
    Ok(Outcome::Passed)
}

pub(crate) async fn member_list(
    connection: &mut Connection,
) -> Result<Result<MemberListResponse, GrpcError>, TransportError> {
    grpc::call(connection, MEMBER_LIST, &()).await
}

fn outcome_of(error: &GrpcError) -> Outcome {
    match error {
        GrpcError::Denied { .. } => Outcome::Rejected(error.to_string()),
        GrpcError::Throttled => Outcome::Throttled,
        GrpcError::Failed { .. } | GrpcError::Malformed { .. } | GrpcError::NotGrpc => {
            Outcome::Failed(error.to_string())
        }
    }
}
