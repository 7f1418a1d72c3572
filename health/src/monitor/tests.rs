//! What a running monitor tells its relay when settings and files change.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

use super::{AdminState, Monitor, MonitorHandle, Pairing, Proof, Relay, Settings, Setup};
use crate::egress::DialTarget;
use crate::judge::{Standing, Traffic};
use crate::{Address, CredentialFiles, Discovery, ProbeKind, Target};

#[derive(Clone, Debug, PartialEq)]
enum Told {
    /// The backends that are not excluded.
    Routes(Vec<Address>),
    Proof(Proof),
}

#[derive(Clone, Default)]
struct Recorder(watch::Sender<Vec<Told>>);

impl Relay for Recorder {
    fn traffic(&self, _: Address) -> Traffic {
        Traffic::default()
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        Vec::new()
    }

    fn route(&self, routes: &[(Standing, DialTarget)], _: bool) {
        let usable = routes.iter().filter(|(standing, _)| standing.usable);
        let usable = usable.map(|(standing, _)| standing.backend).collect();
        self.0.send_modify(|told| told.push(Told::Routes(usable)));
    }

    fn set_proof(&self, proof: &Proof) {
        self.0.send_modify(|told| told.push(Told::Proof(proof.clone())));
    }
}

impl Recorder {
    /// Waits for such a proof, and returns and forgets all that the relay has been told.
    async fn until(&self, is_awaited: impl Fn(&Proof) -> bool) -> Vec<Told> {
        let mut receiver = self.0.subscribe();
        let arrival = receiver.wait_for(|all| {
            all.iter().any(|told| matches!(told, Told::Proof(proof) if is_awaited(proof)))
        });
        let has_arrived = timeout(Duration::from_secs(60), arrival).await.is_ok();
        let told = self.0.send_replace(Vec::new());
        assert!(has_arrived, "{told:?}");
        told
    }

    async fn until_ready(&self) -> Vec<Told> {
        self.until(|proof| *proof == Proof::Ready).await
    }
}

fn server() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub(super) fn settings(backend: SocketAddr) -> Settings {
    Settings {
        service: "test".to_owned(),
        node_name: "node".to_owned(),
        backends: vec![Target::Address(backend)],
        discovery: Some(Discovery::default()),
        probe: ProbeKind::Tcp,
        probe_path: None,
        credentials: CredentialFiles::default(),
        egress: None,
        failover_after: Duration::from_secs(10),
        refuse_unready: false,
        observe: false,
    }
}

pub(super) fn monitor(settings: Settings) -> Monitor {
    Monitor::new(Setup::new(settings).unwrap(), Pairing::default())
}

fn start(monitor: Monitor) -> (MonitorHandle, Recorder) {
    let handle = monitor.handle();
    let recorder = Recorder::default();
    spawn_local(monitor.run(recorder.clone()));
    (handle, recorder)
}

fn is_routed(told: &[Told], backend: SocketAddr) -> bool {
    told.iter().any(|told| matches!(told, Told::Routes(usable) if usable.contains(&backend.into())))
}

fn new_ca() -> String {
    rcgen::generate_simple_self_signed(["ca".to_owned()]).unwrap().cert.pem()
}

#[tokio::test]
async fn a_new_server_withdraws_the_proof_first_and_an_upgrade_keeps_it() {
    let [(_old_listener, old), (_new_listener, new)] = [server(), server()];
    let test = async {
        let (handle, relay) = start(monitor(settings(old)));
        assert!(relay.until_ready().await.contains(&Told::Proof(Proof::Unchecked)));

        handle.replace(Setup::new(settings(new)).unwrap()).await;
        let told = relay.until_ready().await;
        assert_eq!(told[0], Told::Proof(Proof::ClusterChanged));
        assert!(is_routed(&told, new) && !is_routed(&told, old), "{told:?}");

        let json = serde_json::to_string(&handle.snapshot().await.unwrap()).unwrap();
        for (backend, first_proof) in [(new, Proof::Ready), (old, Proof::ClusterChanged)] {
            let mut successor = monitor(settings(backend));
            successor.inherit(Default::default(), serde_json::from_str(&json).unwrap());
            let told = start(successor).1.until_ready().await;
            assert_eq!(told[..2], [Told::Routes(vec![backend.into()]), Told::Proof(first_proof)]);
        }

        handle.set_admin_state(new.into(), Some(AdminState::Drained)).await;
        relay.until(|proof| matches!(proof, Proof::Unreachable(_))).await;
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn a_list_outlives_a_rotation_of_the_ca_but_not_a_reinstall() {
    let [(_configured_listener, configured), (_member_listener, member)] = [server(), server()];
    let directory = tempfile::tempdir().unwrap();
    let ca = directory.path().join("ca.crt");
    let builtin_file = directory.path().join("builtin.json");
    let old_ca = new_ca();
    fs::write(&ca, &old_ca).unwrap();
    fs::write(&builtin_file, format!(r#"{{"ServerAddresses":["{member}"]}}"#)).unwrap();
    let mut settings = settings(configured);
    settings.credentials.ca = Some(ca.clone());
    settings.credentials.generated = true;
    settings.discovery =
        Some(Discovery { upstream_file: Some(builtin_file.clone()), ..Discovery::default() });
    let test = async {
        let (handle, relay) = start(monitor(settings));
        relay.0.subscribe().wait_for(|told| is_routed(told, member)).await.unwrap();
        relay.until_ready().await;

        fs::write(&ca, new_ca() + &old_ca).unwrap();
        let told = relay.until_ready().await;
        assert!(!told.contains(&Told::Proof(Proof::ClusterChanged)), "{told:?}");
        let backends = handle.status().await.unwrap().backends;
        assert!(backends.len() == 2 && backends.iter().all(|backend| backend.standing.usable));

        fs::write(&ca, new_ca()).unwrap();
        let told = relay.until_ready().await;
        let changed = told.iter().position(|told| *told == Told::Proof(Proof::ClusterChanged));
        let after = &told[changed.unwrap()..];
        assert!(is_routed(after, configured) && !is_routed(after, member), "{told:?}");
    };
    LocalSet::new().run_until(test).await;
}

#[tokio::test]
async fn a_file_that_stays_empty_is_unchecked_at_first_and_then_unusable() {
    let directory = tempfile::tempdir().unwrap();
    let ca = directory.path().join("ca.crt");
    let (_listener, backend) = server();
    let credentials =
        CredentialFiles { ca: Some(ca.clone()), generated: true, ..Default::default() };
    let settings = Settings { probe: ProbeKind::Https, credentials, ..settings(backend) };
    let test = async {
        let (_handle, relay) = start(monitor(settings));
        relay.until(|proof| matches!(proof, Proof::CredentialsMissing(_))).await;

        fs::write(&ca, "").unwrap();
        let mut told = relay.until(|proof| matches!(proof, Proof::CredentialsUnusable(_))).await;
        told.retain(|told| matches!(told, Told::Proof(_)));
        let clause = format!("the CA file {} holds no valid certificate", ca.display());
        assert_eq!(told, [Proof::Unchecked, Proof::CredentialsUnusable(clause)].map(Told::Proof));
    };
    LocalSet::new().run_until(test).await;
}
