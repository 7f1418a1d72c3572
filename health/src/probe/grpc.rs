//! Unary gRPC calls, which is all of gRPC that etcd's probe and member list need.

use bytes::BufMut;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, TE};
use prost::Message;

use super::connection::Connection;
use crate::transport::{Http, Reply, TransportError};

/// A message is preceded by one byte that says whether it is compressed, and four for its length.
const FRAME_HEADER_BYTES: usize = 5;
const NOT_COMPRESSED: u8 = 0;

const OK: &str = "0";
/// etcd gives this status to a request that names no user.
const INVALID_ARGUMENT: &str = "3";
const PERMISSION_DENIED: &str = "7";
const RESOURCE_EXHAUSTED: &str = "8";
const UNAUTHENTICATED: &str = "16";

/// A reply that is not the message that was asked for. `answer` is an HTTP status or a quoted
/// gRPC message.
#[derive(Debug, thiserror::Error)]
pub(crate) enum GrpcError {
    #[error("{method} answered {answer}")]
    Denied { method: &'static str, answer: String },
    #[error("{method} answered {answer}")]
    Failed { method: &'static str, answer: String },
    #[error("{method} answered with a malformed message")]
    Malformed { method: &'static str },
    #[error("it is too busy")]
    Throttled,
    #[error("it does not speak gRPC")]
    NotGrpc,
}

/// The outer error means that no reply came, and the inner one that the reply was an error.
pub(crate) async fn call<R: Message + Default>(
    connection: &mut Connection,
    method: &'static str,
    message: &impl Message,
) -> Result<Result<R, GrpcError>, TransportError> {
    let mut frame = vec![NOT_COMPRESSED];
    frame.put_u32(message.encoded_len() as u32);
    frame.extend(message.encode_to_vec());
    let request = |http: &Http| {
        http.anonymous("POST", method)
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
    };
    let reply = connection.exchange(request, frame.into()).await?;
    Ok(decode(method, &reply))
}

fn decode<R: Message + Default>(method: &'static str, reply: &Reply) -> Result<R, GrpcError> {
    if !reply.status.is_success() {
        let answer = reply.status.to_string();
        return Err(match reply.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                GrpcError::Denied { method, answer }
            }
            StatusCode::TOO_MANY_REQUESTS => GrpcError::Throttled,
            _ => GrpcError::Failed { method, answer },
        });
    }
    let header =
        |name| reply.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let answer = || format!("\"{}\"", header("grpc-message"));
    match header("grpc-status") {
        OK => {
            let message =
                reply.body.get(FRAME_HEADER_BYTES..).ok_or(GrpcError::Malformed { method })?;
            R::decode(message).map_err(|_| GrpcError::Malformed { method })
        }
        INVALID_ARGUMENT | PERMISSION_DENIED | UNAUTHENTICATED => {
            Err(GrpcError::Denied { method, answer: answer() })
        }
        RESOURCE_EXHAUSTED => Err(GrpcError::Throttled),
        "" => Err(GrpcError::NotGrpc),
        _ => Err(GrpcError::Failed { method, answer: answer() }),
    }
}
