//! The `etcd` probe. RKE2 and k3s serve only gRPC on the client port, and etcd's standard health
//! service says SERVING even without a quorum.

use bytes::BufMut;
use hyper::header::{CONTENT_TYPE, TE};
use prost::Message;

use super::by_status;
use super::link::Link;
use crate::judge::Outcome;

const STATUS: &str = "/etcdserverpb.Maintenance/Status";
const RANGE: &str = "/etcdserverpb.KV/Range";
/// A flag for compression, which we never offer, and the length.
const FRAME_HEADER_BYTES: usize = 5;

#[derive(Message)]
struct StatusResponse {
    #[prost(uint64, tag = "4")]
    leader: u64,
    #[prost(bool, tag = "10")]
    is_learner: bool,
}

/// Linearizable, as a range is unless it says otherwise.
#[derive(Message)]
struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bool, tag = "9")]
    count_only: bool,
}

pub(super) async fn heartbeat(link: &mut Link) -> Result<Outcome, Outcome> {
    let _any_answer = call::<()>(link, STATUS, &()).await?;
    Ok(Outcome::Passed)
}

pub(super) async fn readiness(link: &mut Link) -> Result<Outcome, Outcome> {
    match call::<StatusResponse>(link, STATUS, &()).await? {
        Ok(status) if status.is_learner => return Ok(Outcome::Unfit("it is a learner".to_owned())),
        Ok(status) if status.leader == 0 => {
            return Ok(Outcome::Failed("it has no leader".to_owned()));
        }
        Ok(_) => {}
        Err(outcome) => return Ok(outcome),
    }
    let read = RangeRequest { key: b"health".to_vec(), count_only: true };
    Ok(match call::<()>(link, RANGE, &read).await? {
        // An identity that may not read is left with the status.
        Ok(()) | Err(Outcome::Rejected(_)) => Outcome::Passed,
        Err(outcome) => outcome,
    })
}

/// The outer error is the connection's, the inner one the server's answer.
pub(crate) async fn call<R: Message + Default>(
    link: &mut Link,
    method: &str,
    request: &impl Message,
) -> Result<Result<R, Outcome>, Outcome> {
    let mut frame = vec![0];
    frame.put_u32(request.encoded_len() as u32);
    frame.extend(request.encode_to_vec());
    let reply = link
        .exchange(
            |http| {
                http.anonymous("POST", method)
                    .header(CONTENT_TYPE, "application/grpc")
                    .header(TE, "trailers")
            },
            frame.into(),
        )
        .await?;
    if !reply.status.is_success() {
        return Ok(Err(by_status(method, &reply)));
    }
    let header =
        |name| reply.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let cause = || format!("{method} answered \"{}\"", header("grpc-message"));
    Ok(match header("grpc-status") {
        "0" => (reply.body.get(FRAME_HEADER_BYTES..).and_then(|message| R::decode(message).ok()))
            .ok_or_else(|| Outcome::Failed(format!("{method} answered with a malformed message"))),
        // INVALID_ARGUMENT (etcd's word for a missing user), PERMISSION_DENIED, UNAUTHENTICATED
        "3" | "7" | "16" => Err(Outcome::Rejected(cause())),
        // RESOURCE_EXHAUSTED
        "8" => Err(Outcome::Throttled),
        "" => Err(Outcome::Failed("it does not speak gRPC".to_owned())),
        _ => Err(Outcome::Failed(cause())),
    })
}
