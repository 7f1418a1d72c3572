//! The `etcd` probe. RKE2 and k3s serve only gRPC on the client port, and etcd's standard health
//! service says SERVING even without a quorum.

use prost::Message;

use super::connection::Connection;
use super::grpc::{self, GrpcError};
use crate::judge::Outcome;
use crate::transport::TransportError;

const STATUS: &str = "/etcdserverpb.Maintenance/Status";
const RANGE: &str = "/etcdserverpb.KV/Range";

#[derive(Message)]
struct StatusResponse {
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

pub(super) async fn readiness(connection: &mut Connection) -> Result<Outcome, TransportError> {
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
        Ok(()) | Err(GrpcError::Denied { .. }) => Ok(Outcome::Passed),
        Err(error) => Ok(outcome_of(&error)),
    }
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
