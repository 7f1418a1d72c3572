//! The three gRPC calls of etcd that hawser makes.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::HeaderMap;
use hyper::body::{Frame, Incoming};
use hyper::header::HeaderValue;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};

use super::script::{EtcdCluster, Shared};

const OK: u16 = 0;
const UNIMPLEMENTED: u16 = 12;
const UNAVAILABLE: u16 = 14;

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "1")]
    cluster_id: u64,
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

/// Every response of etcd has the header as its first field. The other fields here belong to one
/// call each, and are left out of the encoding while they are empty.
#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    /// `MemberList` has this field.
    #[prost(message, repeated, tag = "2")]
    members: Vec<Member>,
    /// `Status` has this field.
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct Member {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, repeated, tag = "4")]
    client_urls: Vec<String>,
}

pub(super) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    shared: Arc<Shared>,
    address: SocketAddr,
) {
    let service = service_fn(move |request: hyper::Request<Incoming>| {
        let cluster = shared.script.borrow().etcd.clone().expect("an etcd cluster");
        async move {
            let (head, body) = request.into_parts();
            body.collect().await?;
            let frames = frames(answer(&cluster, address, head.uri.path()));
            let body = StreamBody::new(stream::iter(frames.into_iter().map(Ok::<_, Infallible>)));
            let response = hyper::Response::builder().header("content-type", "application/grpc");
            anyhow::Ok(response.body(body)?)
        }
    });
    let builder = http2::Builder::new(TokioExecutor::new());
    // A prober may close the connection at any point, so an error is expected.
    let _ = builder.serve_connection(TokioIo::new(stream), service).await;
}

/// An error is a gRPC status.
fn answer(cluster: &EtcdCluster, address: SocketAddr, method: &str) -> Result<Response, u16> {
    let position = cluster.members.iter().position(|&member| member == address);
    let member_id = position.expect("a member is in its own cluster") as u64 + 1;
    let header = Some(Header { cluster_id: cluster.id, member_id });
    let mut response = Response { header, ..Response::default() };
    match method {
        "/etcdserverpb.Maintenance/Status" => response.leader = u64::from(cluster.has_quorum),
        "/etcdserverpb.Cluster/MemberList" => {
            for (id, member) in (1..).zip(&cluster.members) {
                let client_urls = vec![format!("https://{member}")];
                response.members.push(Member { id, client_urls });
            }
        }
        "/etcdserverpb.KV/Range" if cluster.has_quorum => {}
        "/etcdserverpb.KV/Range" => return Err(UNAVAILABLE),
        _ => return Err(UNIMPLEMENTED),
    }
    Ok(response)
}

fn frames(answer: Result<Response, u16>) -> Vec<Frame<Bytes>> {
    let mut frames = Vec::new();
    if let Ok(response) = &answer {
        // A message follows one byte that says it is not compressed, and four for its length.
        let mut data = vec![0];
        data.put_u32(response.encoded_len() as u32);
        data.extend(response.encode_to_vec());
        frames.push(Frame::data(data.into()));
    }
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(answer.err().unwrap_or(OK)));
    frames.push(Frame::trailers(trailers));
    frames
}
