//! The reasons why hawser does not serve a port of the node.

use std::fmt;
use std::path::PathBuf;

use hawser_net::Target;

use super::error::NodeError;
use super::options::Distribution;
use super::origin::Origin;
use crate::failure::{Diagnostic, Failure, FailureKind};

/// The daemon logs a note only when its sentence is new, so equal notes must print the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    SurveyFailed(NodeError),
    RoleUnclear(RoleError),
    /// `lacks_settings` says that the files at the usual paths do not make up for the arguments.
    CommandHidden {
        unit: String,
        lacks_settings: bool,
    },
    UnknownSpecifier(Origin),
    ClusterReset,
    FullServer,
    ApiserverMayStillRun {
        distribution: Distribution,
        marker: PathBuf,
    },
    EtcdMayStillRun {
        distribution: Distribution,
        marker: PathBuf,
    },
    PortOwnedByServer {
        port: u16,
        server: RealServer,
    },
    OwnSupervisorNeeded {
        carries_api: bool,
    },
    KubeconfigIgnored(NodeError),
    RandomKubeletPortUnknown,
    RandomSupervisorPortUnknown,
    KubeletUsesLocalServer {
        distribution: Distribution,
        kubelet_server: Target,
    },
    KubeletUsesRemoteServer {
        distribution: Distribution,
        kubelet_server: Target,
    },
    DisabledLbWithRemoteServer,
    DisabledLbWithoutBackends,
    NoEtcdBalancer,
}

/// A server on this node, as opposed to a balancer in front of servers elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RealServer {
    Apiserver,
    Supervisor,
    Etcd,
}

/// Why the node's distribution or role cannot be determined. A `String` is the name of a unit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RoleError {
    #[error("no port is taken, because either {0} or {1} may be this node's service")]
    SeveralUnits(String, String),
    #[error(
        "no port is taken, because the server {0} is running, against what --node and --role say"
    )]
    OtherServerRunning(String),
    #[error(
        "no port is taken while the node's role is unknown: the service {0} does not show its subcommand"
    )]
    SubcommandHidden(String),
    #[error(
        "no port is taken while the node's role is unknown: no RKE2 or k3s service is enabled or running"
    )]
    NoActiveUnit,
    #[error("no port is taken while it is unknown whether this is RKE2 or k3s")]
    UnknownDistribution,
    #[error(transparent)]
    UnitUnusable(NodeError),
}

impl Diagnostic for RoleError {
    fn kind(&self) -> FailureKind {
        FailureKind::Usage
    }

    fn remedy(&self) -> Option<String> {
        let remedy = match self {
            Self::UnitUnusable(error) => return error.remedy(),
            Self::SeveralUnits(..) => {
                "have just one enabled or running, or give --node rke2|k3s and --role"
            }
            Self::OtherServerRunning(_) => "correct or remove them",
            Self::SubcommandHidden(_) => "have it run rke2 or k3s directly, or give --role",
            Self::NoActiveUnit => "enable that service, or give --role",
            Self::UnknownDistribution => "give --node rke2 or --node k3s",
        };
        Some(remedy.to_owned())
    }
}

impl Note {
    /// The cause and the remedy, if this note means that the node is unprotected.
    pub(crate) fn problem(&self) -> Option<Failure> {
        match self.describe() {
            Description::Problem(failure) => Some(failure),
            Description::Information(_) => None,
        }
    }

    fn describe(&self) -> Description {
        match self {
            Self::SurveyFailed(error) => Description::Problem(error.clone().into()),
            Self::RoleUnclear(error) => Description::Problem(error.clone().into()),
            Self::PortOwnedByServer { port, server } => problem(
                format!("port {port} is left alone: {server} may listen on that port"),
                "move the balancer with lb-server-port, or with `server` if disable-apiserver-lb is set",
            ),
            Self::RandomSupervisorPortUnknown => problem(
                "the supervisor's balancer is left alone: with lb-server-port 0, no file shows its port",
                "remove lb-server-port or give it a fixed port, which applies from the node's next start",
            ),
            Self::KubeletUsesRemoteServer { distribution, kubelet_server } => problem(
                format!(
                    "no port is taken: the kubelet was last set to use {kubelet_server}, which is no balancer"
                ),
                format!("restart {distribution}, so that its present settings apply"),
            ),
            Self::DisabledLbWithRemoteServer => problem(
                "no port is taken: with disable-apiserver-lb, traffic comes to hawser only if `server` is https://127.0.0.1:6444",
                "remove disable-apiserver-lb, or set `server` to that",
            ),
            Self::DisabledLbWithoutBackends => problem(
                "with disable-apiserver-lb no file names a server",
                "give some with --backend HOST:PORT",
            ),
            Self::CommandHidden { unit, lacks_settings } => {
                let failure = Failure::usage(format!(
                    "the service {unit} runs a shell or a script, so hawser cannot see its arguments"
                ))
                .with_remedy(
                    "move them to config.yaml, or give hawser --data-dir, --node-config and --backend to match",
                );
                if *lacks_settings {
                    Description::Problem(failure)
                } else {
                    information(failure.to_string())
                }
            }
            // The specifier is not shown, because it may be part of a password.
            Self::UnknownSpecifier(origin) => information(format!(
                "{origin}: a value with an unknown % specifier is not understood; write %% for a percent sign"
            )),
            Self::ClusterReset => information("no port is taken while cluster-reset is set"),
            Self::FullServer => information(
                "there is nothing to do: this is a full server, which uses its own apiserver and datastore",
            ),
            Self::ApiserverMayStillRun { distribution, marker } => information(format!(
                "ports are left alone until {distribution} restarts: {} shows that an apiserver may still run here",
                marker.display()
            )),
            Self::EtcdMayStillRun { distribution, marker } => information(format!(
                "ports are left alone until {distribution} restarts: {} shows that etcd may still run here",
                marker.display()
            )),
            Self::OwnSupervisorNeeded { carries_api: false } => information(
                "the supervisor's balancer is left alone: an etcd-only server must start from its own supervisor",
            ),
            Self::OwnSupervisorNeeded { carries_api: true } => information(
                "the agent's balancer is left alone: an etcd-only server must start from its own supervisor, and here the API shares that port",
            ),
            Self::KubeconfigIgnored(error) => {
                information(format!("{error}; the ports are taken from the settings instead"))
            }
            Self::RandomKubeletPortUnknown => information(
                "no port is taken until the kubelet's kubeconfig shows which one lb-server-port 0 has become",
            ),
            Self::KubeletUsesLocalServer { distribution, kubelet_server } => information(format!(
                "the agent's ports are left alone until {distribution} restarts: its kubelet was last set to use {kubelet_server}, which is no balancer"
            )),
            Self::NoEtcdBalancer => information(
                "port 2379 is left alone: disable-etcd starts a balancer only with `server` and without datastore-endpoint",
            ),
        }
    }
}

enum Description {
    Problem(Failure),
    Information(String),
}

fn problem(cause: impl fmt::Display, remedy: impl fmt::Display) -> Description {
    Description::Problem(Failure::usage(cause).with_remedy(remedy))
}

fn information(text: impl Into<String>) -> Description {
    Description::Information(text.into())
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.describe() {
            Description::Problem(failure) => failure.fmt(f)?,
            Description::Information(text) => f.write_str(&text)?,
        }
        if matches!(self, Self::SurveyFailed(_)) {
            f.write_str("; until then hawser keeps the ports it has and takes no more")?;
        }
        Ok(())
    }
}

impl fmt::Display for RealServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Apiserver => "the apiserver",
            Self::Supervisor => "the supervisor",
            Self::Etcd => "etcd",
        })
    }
}
