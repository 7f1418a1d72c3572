//! Hosts on a private bridge, and the faults between them. No host has a route to anywhere else.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, panic};

use tempfile::TempDir;

use crate::namespace::Namespace;
use crate::{Process, WAIT_TIMEOUT, wait_until};

pub struct Network {
    switch: Arc<Namespace>,
    hosts: AtomicU8,
}

impl Network {
    #[expect(clippy::new_without_default, reason = "making a namespace is no default value")]
    pub fn new() -> Self {
        let switch = Namespace::new();
        switch.ip("link add name lan up type bridge");
        Self { switch: Arc::new(switch), hosts: AtomicU8::new(0) }
    }

    /// Adds a host with the next address of 10.77.0.0/24.
    pub fn host(&self) -> Host {
        let number = self.hosts.fetch_add(1, Ordering::Relaxed) + 1;
        let ip = Ipv4Addr::new(10, 77, 0, number);
        let port = format!("port{number}");
        let namespace = Namespace::new();
        let peer = format!("peer name eth0 netns {}", namespace.path());
        self.switch.ip(&format!("link add name {port} up master lan type veth {peer}"));
        namespace.ip(&format!("address add {ip}/24 dev eth0"));
        namespace.ip("link set eth0 up");
        let switch = Arc::clone(&self.switch);
        Host(Arc::new(HostParts { namespace, switch, ip, port, delay_line: OnceLock::new() }))
    }

    /// An address on this network that no host will have.
    pub fn unused_ip(&self, index: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, 254 - index)
    }
}

/// A network namespace with its own loopback and one link. Clones are the same host.
#[derive(Clone)]
pub struct Host(Arc<HostParts>);

struct HostParts {
    namespace: Namespace,
    switch: Arc<Namespace>,
    ip: Ipv4Addr,
    /// The switch's end of the link.
    port: String,
    delay_line: OnceLock<DelayLine>,
}

/// The vde programs that delay a link. They run until this is dropped.
struct DelayLine {
    _hub: Process,
    _wire: Process,
    _directory: TempDir,
}

impl Host {
    pub fn ip(&self) -> Ipv4Addr {
        self.0.ip
    }

    pub fn address(&self, port: u16) -> SocketAddr {
        (self.0.ip, port).into()
    }

    /// Like [`command`](crate::command), inside this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.0.namespace.command(program)
    }

    /// Runs `work` on a thread inside this host and waits for it. Sockets and threads that `work`
    /// creates belong to this host, even when they are used from outside it afterwards.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            self.0.namespace.enter();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|cause| panic::resume_unwind(cause))
    }

    /// Like [`Host::enter`], without waiting.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.enter(|| thread::spawn(work))
    }

    /// Drops all IP traffic to and from this host. ARP still works, so peers get no error, as if
    /// the host were behind a router.
    pub fn power_off(&self) {
        self.drop_on_link("ether type ip");
    }

    /// Drops both directions of the connection that has `port` at either end.
    pub fn drop_flow(&self, port: u16) {
        self.drop_on_link(&format!("tcp sport {port}"));
        self.drop_on_link(&format!("tcp dport {port}"));
    }

    /// Drops this share of IP packets at random, in each direction.
    pub fn lose_packets(&self, percent: u8) {
        self.drop_on_link(&format!("ether type ip numgen random mod 100 lt {percent}"));
    }

    /// Rejects with a RST every packet that this host sends to `port` on any host.
    pub fn reject_outgoing(&self, port: u16) {
        self.reject("output", port);
    }

    /// Rejects with a RST every packet that arrives for this host's `port`.
    pub fn reject_incoming(&self, port: u16) {
        self.reject("input", port);
    }

    /// Rejects with an ICMP error every packet that arrives for this host's `port`, as a firewall's
    /// plain `reject` does. That refuses new connections, and leaves established ones hanging.
    pub fn reject_incoming_with_icmp(&self, port: u16) {
        self.0.namespace.nft(&format!(
            "add table inet faults
             add chain inet faults on_input {{ type filter hook input priority 0; }}
             add rule inet faults on_input tcp dport {port} reject"
        ));
    }

    /// Removes this host's faults, except its delay.
    pub fn heal(&self) {
        let port = &self.0.port;
        self.0.switch.nft(&format!("add table bridge {port}; delete table bridge {port}"));
        self.0.namespace.nft("add table inet faults; delete table inet faults");
    }

    /// Permanently delays each direction of the link by `one_way`. It uses vde, because not every
    /// kernel has netem.
    pub fn delay(&self, one_way: Duration) {
        let HostParts { switch, port, .. } = &*self.0;
        let near = format!("{port}near");
        let far = format!("{port}far");
        let spur = format!("{port}spur");
        switch.ip(&format!("link add name {spur} up type bridge"));
        for (tap, bridge) in [(&near, spur.as_str()), (&far, "lan")] {
            switch.ip(&format!("tuntap add name {tap} mode tap"));
            switch.ip(&format!("link set {tap} up master {bridge}"));
        }
        switch.ip(&format!("link set {port} master {spur}"));

        let directory = TempDir::with_prefix("hawser-vde-").expect("make a directory");
        let socket = directory.path().join("hub");
        // Both programs exit when their standard input closes.
        let start = |program: &str, arguments: &[&str]| {
            let mut command = switch.command(program);
            command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null());
            Process::spawn(command)
        };
        let socket_name = socket.display().to_string();
        let hub = start("vde_switch", &["--hub", "--tap", &near, "--sock", &socket_name]);
        wait_until("vde_switch to start", WAIT_TIMEOUT, || socket.join("ctl").exists());
        let ends = format!("{socket_name}:tap://{far}");
        let millis = one_way.as_millis().to_string();
        let wire = start("wirefilter", &["-v", &ends, "-d", &millis]);
        wait_until("the delayed link to come up", WAIT_TIMEOUT, || {
            let links =
                crate::run(switch.command("ip").args(["-brief", "link", "show", "type", "tun"]));
            let is_up = |tap: &str| links.lines().any(|l| l.starts_with(tap) && l.contains(" UP "));
            is_up(&near) && is_up(&far)
        });
        let delay_line = DelayLine { _hub: hub, _wire: wire, _directory: directory };
        assert!(self.0.delay_line.set(delay_line).is_ok(), "the link is already delayed");
    }

    /// Returns the local and remote address of each established IPv4 TCP connection in this host.
    pub fn connections(&self) -> Vec<(SocketAddr, SocketAddr)> {
        self.connections_with_timer("")
    }

    /// Returns those of the connections that are idle and send no keepalives.
    pub fn connections_without_keepalives(&self) -> Vec<(SocketAddr, SocketAddr)> {
        self.connections_with_timer("00:")
    }

    /// `timer` is the start of the kernel's column for the running timer, in which `00` is none.
    fn connections_with_timer(&self, timer: &str) -> Vec<(SocketAddr, SocketAddr)> {
        const ESTABLISHED: &str = "01";
        let table = self.enter(|| fs::read_to_string("/proc/thread-self/net/tcp"));
        let table = table.expect("read the TCP table");
        let parse = |field: &str| {
            let (ip, port) = field.split_once(':')?;
            let ip = u32::from_str_radix(ip, 16).ok()?.to_ne_bytes();
            Some(SocketAddr::from((ip, u16::from_str_radix(port, 16).ok()?)))
        };
        let connection = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, remote, ESTABLISHED, _, running, ..] if running.starts_with(timer) => {
                parse(local).zip(parse(remote))
            }
            _ => None,
        };
        table.lines().filter_map(connection).collect()
    }

    /// Drops packets on the switch. A drop in the sender's own stack would be reported to its TCP.
    fn drop_on_link(&self, packets: &str) {
        let port = &self.0.port;
        self.0.switch.nft(&format!(
            "add table bridge {port}
             add chain bridge {port} link {{ type filter hook forward priority 0; }}
             add rule bridge {port} link iifname {port} {packets} drop
             add rule bridge {port} link oifname {port} {packets} drop"
        ));
    }

    fn reject(&self, hook: &str, port: u16) {
        self.0.namespace.nft(&format!(
            "add table inet faults
             add chain inet faults on_{hook} {{ type filter hook {hook} priority 0; }}
             add rule inet faults on_{hook} tcp dport {port} reject with tcp reset"
        ));
    }
}
