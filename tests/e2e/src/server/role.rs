//! The routes of the servers that hawser probes.

use super::recorded::Request;

/// The path of an object that an apiserver can serve only by reading from etcd. It is the Lease of
/// the Node whose identity a [`Pki`](crate::Pki) has.
pub const READ_THROUGH: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/worker";
/// The same for any other identity.
pub const KUBERNETES_SERVICE: &str = "/api/v1/namespaces/default/services/kubernetes";

#[derive(Clone, Debug, Default)]
pub enum Role {
    /// Answers 200, or accepts a websocket, on every path.
    #[default]
    Web,
    /// A kube-apiserver with `--anonymous-auth=false`.
    Apiserver {
        /// The one resource that clients may watch, if any.
        watchable: Option<&'static str>,
    },
    /// An RKE2 or k3s supervisor.
    Supervisor {
        /// `rke2` or `k3s`.
        program: &'static str,
        /// The body of `/cacerts`.
        ca_bundle: String,
        /// The one `Authorization` header that it accepts.
        authorization: String,
    },
}

pub(super) enum Answer {
    Text(u16, String),
    Stream,
    Websocket,
}

fn text(status: u16, body: &str) -> Answer {
    Answer::Text(status, body.into())
}

impl Role {
    pub(super) fn answer(&self, request: &Request) -> Answer {
        match self {
            Self::Web if request.is_websocket() => Answer::Websocket,
            Self::Web => text(200, "ok"),
            Self::Apiserver { watchable } => apiserver(request, *watchable),
            Self::Supervisor { program, ca_bundle, authorization } => match &*request.path {
                "/ping" => text(200, "pong"),
                "/cacerts" => text(200, ca_bundle),
                _ => supervisor_agent_route(request, program, authorization),
            },
        }
    }
}

fn apiserver(request: &Request, watchable: Option<&str>) -> Answer {
    // Go's HTTP server answers `OPTIONS *` itself, before authentication.
    if request.method == "OPTIONS" && request.path == "*" {
        return text(200, "");
    }
    if request.client_certificate.is_none() {
        return text(401, "Unauthorized");
    }
    let is_watch = request.query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"));
    let may_watch = watchable == request.path.rsplit('/').next();
    let is_upgrade = request.is_websocket() && request.header("origin").is_some();
    match &*request.path {
        "/readyz" => text(200, "ok"),
        READ_THROUGH => text(404, r#"{"kind":"Status","reason":"NotFound"}"#),
        KUBERNETES_SERVICE => text(200, r#"{"kind":"Service","metadata":{"name":"kubernetes"}}"#),
        _ if is_watch && may_watch && is_upgrade => Answer::Websocket,
        _ => text(403, "Forbidden"),
    }
}

fn supervisor_agent_route(request: &Request, program: &str, accepted: &str) -> Answer {
    let Some(route) = request.path.strip_prefix(&format!("/v1-{program}/")) else {
        // k3s passes unknown paths to its apiserver, which does not know a token's user.
        return text(if program == "k3s" { 401 } else { 404 }, "");
    };
    match (request.header("authorization"), &request.client_certificate, route) {
        (Some(offered), ..) if offered != accepted => text(401, "Unauthorized"),
        (None, None, _) => text(403, "Forbidden"),
        (.., "readyz") => text(200, "ok"),
        (.., "connect") if request.is_websocket() => Answer::Websocket,
        _ => text(404, ""),
    }
}
