//! An etcd cluster that requires client certificates, one member per host.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Ca, Daemon, Host, Https, Identity, Validity, WAIT_TIMEOUT, wait_for};

pub struct EtcdMember {
    pub host: Host,
    pub daemon: Daemon,
    identity: Identity,
    data: TempDir,
}

impl EtcdMember {
    pub fn address(&self) -> SocketAddr {
        self.host.address(Etcd::CLIENT_PORT)
    }
}

pub struct Etcd {
    pub members: Vec<EtcdMember>,
    pub ca: Ca,
    pub client: Identity,
    pub tls: Arc<ClientConfig>,
    election_timeout: Duration,
}

impl Etcd {
    pub const CLIENT_PORT: u16 = 2379;
    pub const PEER_PORT: u16 = 2380;
    pub const DEFAULT_ELECTION_TIMEOUT: Duration = Duration::from_secs(1);

    /// Returns when every member serves reads.
    pub fn start(hosts: &[Host], election_timeout: Duration) -> Self {
        let ca = Ca::new("etcd-ca");
        let client = ca.client("etcd-client", None, Validity::current());
        let tls = Arc::new(ca.client_config(Some(&client)));
        let mut etcd = Self { members: Vec::new(), ca, client, tls, election_timeout };
        etcd.members = hosts.iter().map(|host| etcd.spawn(host, hosts, "new")).collect();
        for member in &etcd.members {
            member
                .daemon
                .wait_until_ready(|| etcd.connect(member).is_ok_and(|mut c| Self::reads(&mut c)));
        }
        etcd
    }

    /// Adds a member that does not vote, and returns its index once it answers.
    pub fn add_learner(&mut self, host: &Host) -> usize {
        let learner = json!({"peerURLs": [url(host, Self::PEER_PORT)], "isLearner": true});
        let added = self.call(&self.members[0], "/v3/cluster/member/add", &learner);
        added.expect("add a learner");
        let mut hosts: Vec<Host> = self.members.iter().map(|member| member.host.clone()).collect();
        hosts.push(host.clone());
        let member = self.spawn(host, &hosts, "existing");
        member
            .daemon
            .wait_until_ready(|| self.status(&member).is_ok_and(|s| s["isLearner"] == true));
        self.members.push(member);
        self.members.len() - 1
    }

    /// Removes a member from the cluster, and waits until it has exited as a result.
    pub fn remove_member(&self, member: usize) {
        let other = &self.members[(member + 1) % self.members.len()];
        let member = &self.members[member];
        let id = &self.status(member).expect("a member's status")["header"]["member_id"];
        self.call(other, "/v3/cluster/member/remove", &json!({"ID": id})).expect("remove a member");
        member.daemon.wait_for_exit(WAIT_TIMEOUT);
    }

    /// Restarts a member as a cluster of one, while the others keep their quorum. With new data it
    /// gets a new cluster ID, as after a restore. With its old data it keeps the ID, as after a reset.
    pub fn restart_alone(&mut self, index: usize, keeps_data: bool) {
        let EtcdMember { host, daemon, data, .. } = self.members.remove(index);
        drop(daemon);
        let data = if keeps_data { data } else { data_directory() };
        let alone = std::slice::from_ref(&host);
        // As in RKE2's reset, peers cannot connect. They would learn of their removal, and exit.
        let flags = ["--force-new-cluster", "--listen-peer-urls=https://127.0.0.1:2380"];
        let member = self.spawn_with(&host, alone, "new", data, &flags);
        member
            .daemon
            .wait_until_ready(|| self.connect(&member).is_ok_and(|mut c| Self::reads(&mut c)));
        self.members.insert(index, member);
    }

    pub fn put(&self, key: &str, value: &str) {
        let [key, value] = [key, value].map(|text| BASE64_STANDARD.encode(text));
        let put = json!({"key": key, "value": value});
        self.call(&self.members[0], "/v3/kv/put", &put).expect("put a key");
    }

    pub fn delete(&self, key: &str) {
        let delete = json!({"key": BASE64_STANDARD.encode(key)});
        self.call(&self.members[0], "/v3/kv/deleterange", &delete).expect("delete a key");
    }

    /// Returns the index of the leader. Every member must be running.
    pub fn leader(&self) -> usize {
        let leads = |status: Value| status["leader"] == status["header"]["member_id"];
        wait_for("an etcd leader", WAIT_TIMEOUT, || {
            self.members.iter().position(|member| self.status(member).is_ok_and(leads))
        })
    }

    /// Returns the index of the member that has this certificate.
    pub fn member_with(&self, certificate: &CertificateDer<'_>) -> usize {
        let member = self.members.iter().position(|member| member.identity.der() == certificate);
        member.expect("the certificate of a member")
    }

    /// Returns whether a linearizable read succeeds on this connection.
    pub fn reads(connection: &mut Https) -> bool {
        let reply = connection.request("POST", "/v3/kv/range", Some(&json!({"key": "AA=="})));
        reply.is_ok_and(|reply| reply.is_success())
    }

    /// Returns how many range requests all members together have served.
    pub fn reads_served(&self) -> u64 {
        let served = |member| {
            let metrics = self.connect(member).and_then(|mut c| c.get("/metrics"));
            let metrics = metrics.expect("etcd's metrics").body;
            let counter = r#"grpc_server_started_total{grpc_method="Range""#;
            let line = metrics.lines().find(|line| line.starts_with(counter));
            let count = line.and_then(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
            count.expect("a count of range requests") as u64
        };
        self.members.iter().map(served).sum()
    }

    fn status(&self, member: &EtcdMember) -> io::Result<Value> {
        self.call(member, "/v3/maintenance/status", &json!({}))
    }

    fn call(&self, member: &EtcdMember, path: &str, body: &Value) -> io::Result<Value> {
        let reply = self.connect(member)?.request("POST", path, Some(body))?;
        if reply.is_success() { Ok(reply.json()) } else { Err(io::Error::other(reply.body)) }
    }

    fn connect(&self, member: &EtcdMember) -> io::Result<Https> {
        Https::connect(&member.host, member.address(), &self.tls)
    }

    fn spawn(&self, host: &Host, cluster: &[Host], state: &str) -> EtcdMember {
        self.spawn_with(host, cluster, state, data_directory(), &[])
    }

    fn spawn_with(
        &self,
        host: &Host,
        cluster: &[Host],
        state: &str,
        data: TempDir,
        flags: &[&str],
    ) -> EtcdMember {
        let name = host.ip().to_string();
        let identity = self.ca.server(&[&name, "127.0.0.1"], Validity::current());
        let peer = |host: &Host| format!("{}={}", host.ip(), url(host, Self::PEER_PORT));
        let cluster: Vec<String> = cluster.iter().map(peer).collect();
        let election_ms = self.election_timeout.as_millis();

        let mut etcd = host.command("etcd");
        etcd.args(["--name", &name, "--data-dir"]).arg(data.path());
        etcd.args(["--initial-cluster", &cluster.join(","), "--initial-cluster-state", state]);
        etcd.args(["--listen-client-urls", &url(host, Self::CLIENT_PORT)]);
        etcd.args(["--advertise-client-urls", &url(host, Self::CLIENT_PORT)]);
        etcd.args(["--listen-peer-urls", &url(host, Self::PEER_PORT)]);
        etcd.args(["--initial-advertise-peer-urls", &url(host, Self::PEER_PORT)]);
        etcd.arg(format!("--election-timeout={election_ms}"));
        etcd.arg(format!("--heartbeat-interval={}", election_ms / 10));
        // An fsync on a disk shared with compilers can stall for seconds, which would be an
        // unplanned fault.
        etcd.args(["--unsafe-no-fsync", "--strict-reconfig-check=false"]);
        for side in ["--", "--peer-"] {
            etcd.arg(format!("{side}client-cert-auth"));
            etcd.arg(format!("{side}trusted-ca-file")).arg(self.ca.path());
            etcd.arg(format!("{side}cert-file")).arg(&identity.cert_path);
            etcd.arg(format!("{side}key-file")).arg(&identity.key_path);
        }
        etcd.args(flags);
        let daemon = Daemon::spawn(format!("etcd {name}"), etcd);
        EtcdMember { host: host.clone(), daemon, identity, data }
    }
}

fn data_directory() -> TempDir {
    TempDir::with_prefix("hawser-etcd-").expect("make a directory")
}

fn url(host: &Host, port: u16) -> String {
    format!("https://{}", host.address(port))
}
