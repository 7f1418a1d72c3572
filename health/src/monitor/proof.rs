//! Whether a service has shown that it can serve clients under its present settings.

/// hawser takes a port from another listener only with [`Proof::Ready`].
///
/// A `String` is a clause for an operator, such as a probe's last result. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Proof {
    /// A backend is ready, and has passed readiness under the present settings and credentials.
    Ready,
    /// The first probes under the present settings and credentials have yet to be answered.
    Unchecked,
    /// As `Unchecked`, but the CA or the configured backends have changed, so the backends that
    /// were ready before may belong to another cluster.
    ClusterChanged,
    /// No backend is known, for instance because no name resolves.
    NoBackend(String),
    /// A credential file does not exist yet, as on a node that has yet to join.
    CredentialsMissing(String),
    /// A credential file exists, but cannot be read or used.
    CredentialsUnusable(String),
    /// Backends answer, but they reject our credentials or we reject their certificates.
    Rejected(String),
    /// No backend can be reached, or none is ready.
    Unreachable(String),
}
