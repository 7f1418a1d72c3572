//! A host on which a real kubelet or k3s can run without changing the machine.
//!
//! Unconfined, those programs write host-wide sysctls and make cgroups. Here they have their own
//! user, mount, network, PID, cgroup, UTS and IPC namespaces, and their root is an unprivileged
//! user of the machine.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Host, LoopbackConnection, Network, Process, WAIT_TIMEOUT, command, run, wait_until};

/// The machine's ID for the confinement's root. The kernel guards host-wide sysctls by user ID, and
/// not by capability, so this must never be 0.
const ROOT_ID: u32 = 300_000;
const MAPPED_IDS: u32 = 65_536;

const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

const PRIVATE_DIRECTORIES: [&str; 4] = ["etc", "var/lib", "var/log", "usr/local/bin"];
const PATH: &str = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Runs as the machine's root in a new mount namespace, because the confinement's root may have no
/// access to the programs or the temporary directory.
const BIND_FILES: &str = r#"
    for program; do
        touch "$ROOT/usr/local/bin/${program%%=*}"
        mount --no-mtab --bind -o ro "${program#*=}" "$ROOT/usr/local/bin/${program%%=*}"
    done
    for directory in $PRIVATE_DIRECTORIES; do
        mount --no-mtab --rbind "$ROOT/$directory" "/$directory"
    done
    cd /
    exec nsenter --user="$USER_NAMESPACE" \
        unshare --mount --net --pid --cgroup --uts --ipc --fork --kill-child sh -ec "$INIT"
"#;

/// Runs as process 1. It exits when its standard input closes, which happens however the test
/// ends, and the kernel then kills everything in the confinement.
const INIT: &str = r#"
    mount --no-mtab -t proc proc /proc
    for directory in /run /tmp /dev/shm; do mount --no-mtab -t tmpfs tmpfs $directory; done
    mount --no-mtab -t sysfs sysfs /sys
    mount --no-mtab -t cgroup2 -o ro cgroup2 /sys/fs/cgroup
    mount --no-mtab --bind /dev/null /dev/kmsg
    mkdir /var/lib/kubelet
    mount --no-mtab --bind /var/lib/kubelet /var/lib/kubelet
    mount --no-mtab --make-rshared /var/lib/kubelet
    echo confined
    cat
    exit
"#;

/// A confined host on a [`Network`]. It has its own `/etc`, `/var/lib`, `/var/log`, `/run` and
/// `/tmp`. Dropping it kills every process inside.
pub struct Confinement {
    name: String,
    /// The parent of process 1. It is in each of the namespaces but that of the PIDs.
    unshare: Process,
    /// The host whose link was moved into the confinement.
    link: Host,
    _root: TempDir,
}

impl Confinement {
    /// Makes a host called `name`. Each of `programs` is a name for the `PATH` inside, and the file
    /// that it stands for.
    pub fn new(network: &Network, name: &str, programs: &[(&str, PathBuf)]) -> Self {
        let root = TempDir::with_prefix("hawser-confinement-").expect("make a directory");
        for directory in PRIVATE_DIRECTORIES {
            let directory = root.path().join(directory);
            fs::create_dir_all(&directory).expect("make a directory");
            chown(&directory, Some(ROOT_ID), Some(ROOT_ID)).expect("give a directory away");
        }
        let unshare = start_init(root.path(), programs);
        let confinement =
            Self { name: name.to_owned(), unshare, link: network.host(), _root: root };
        confinement.assert_confined();
        confinement.connect();
        confinement.write_system_files();
        confinement
    }

    /// Finds these programs on the test's `PATH`, in the form that [`Confinement::new`] takes.
    #[track_caller]
    pub fn programs<'a>(names: &[&'a str]) -> Vec<(&'a str, PathBuf)> {
        let path = env::var_os("PATH").unwrap_or_default();
        let mut programs = Vec::new();
        for &name in names {
            let mut files = env::split_paths(&path).map(|directory| directory.join(name));
            let Some(file) = files.find(|file| file.is_file()) else {
                panic!("{name} is not on PATH");
            };
            programs.push((name, file));
        }
        programs
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn ip(&self) -> Ipv4Addr {
        self.link.ip()
    }

    pub fn address(&self, port: u16) -> SocketAddr {
        self.link.address(port)
    }

    /// Like [`command`], as the confinement's root and with none of the test's variables.
    ///
    /// The [`Process`] is the program's parent. Killing it kills the program, but other signals do
    /// not reach the program: use [`Confinement::freeze`].
    pub fn command(&self, program: &str) -> Command {
        let target = self.unshare.id();
        let mut nsenter = command("nsenter");
        nsenter.arg(format!("--target={target}"));
        nsenter.args(["--user", "--mount", "--net", "--cgroup", "--uts", "--ipc"]);
        nsenter.arg(format!("--pid=/proc/{target}/ns/pid_for_children"));
        nsenter.args(["--", "/usr/bin/env", "-i", &format!("PATH={PATH}"), "HOME=/tmp"]);
        nsenter.args(["setpriv", "--pdeathsig", "KILL", "--", program]);
        nsenter
    }

    /// Runs shell commands inside, and returns their standard output. Panics if one fails.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        run(self.command("sh").args(["-ec", script]))
    }

    /// Writes a file inside, and makes its directory if need be.
    #[track_caller]
    pub fn write(&self, path: &str, contents: &str) {
        let script = r#"mkdir -p "${0%/*}" && printf %s "$1" >"$0""#;
        run(self.command("sh").args(["-c", script, path, contents]));
    }

    /// Stops with SIGSTOP the program that `process` was started for by [`Confinement::command`].
    pub fn freeze(process: &Process) {
        let id = process.id();
        let child = fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
        let child = child.expect("list the children of nsenter").trim().parse().ok();
        let child = child.and_then(Pid::from_raw).expect("exactly one child");
        kill_process(child, Signal::STOP).expect("stop it");
    }

    /// Returns the open connections to a loopback `port`, with the program at each end.
    pub fn loopback_connections(&self, port: u16) -> Vec<LoopbackConnection> {
        let table = self.shell("ss --no-header --tcp --numeric --processes state established");
        LoopbackConnection::parse_all(&table, port)
    }

    /// Waits until `hawser status` inside reports no bypassing connection and nothing unprotected.
    #[track_caller]
    pub fn wait_until_hawser_reports_protection(&self) {
        let start = Instant::now();
        wait_until("hawser to report that the node is protected", Duration::MAX, || {
            let is_late = start.elapsed() > 2 * WAIT_TIMEOUT;
            let status = run(self.command("hawser").args(["status", "--json"]));
            let status: Value = serde_json::from_str(&status).expect("JSON");
            let is_protected = reports_protection(&status);
            assert!(is_protected || !is_late, "the node is still unprotected: {status:#}");
            is_protected
        });
    }

    /// Like [`Host::power_off`].
    pub fn power_off(&self) {
        self.link.power_off();
    }

    /// Undoes [`Confinement::power_off`].
    pub fn power_on(&self) {
        self.link.heal();
    }

    /// Checks the two properties that protect the machine, before anything runs that needs them.
    fn assert_confined(&self) {
        self.shell(
            "for path in /proc/sys/kernel/panic /proc/sys/vm/overcommit_memory /sys/fs/cgroup; do
                 if [ -w $path ]; then echo \"the confinement can write to $path\" >&2; exit 1; fi
             done",
        );
    }

    fn connect(&self) {
        let target = self.unshare.id().to_string();
        run(self.link.command("ip").args(["link", "set", "eth0", "netns", &target]));
        // Kubernetes takes the interface of the default route for the node's own. There is no
        // gateway, so the route leads nowhere beyond the bridge.
        self.shell(&format!(
            "ip link set lo up
             ip address add {}/24 dev eth0
             ip link set eth0 up
             ip route add default dev eth0",
            self.ip()
        ));
    }

    fn write_system_files(&self) {
        run(self.command("hostname").arg(&self.name));
        self.write("/etc/passwd", "root:x:0:0::/tmp:/bin/sh\n");
        self.write("/etc/group", "root:x:0:\n");
        self.write("/etc/hosts", &format!("127.0.0.1 localhost\n{} {}\n", self.ip(), self.name));
        self.write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        self.write("/etc/machine-id", &format!("{:032x}\n", fastrand::u128(..)));
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        // Process 1 exits only after every other process inside, so nothing then writes to the
        // directories while they are being removed. The wait has a bound, because process 1 also
        // waits for orphans that the machine's own process 1 may never reap.
        self.unshare.child().stdin = None;
        let start = Instant::now();
        wait_until("the confinement to end", Duration::MAX, || {
            self.unshare.exit_status().is_some() || start.elapsed() > EXIT_TIMEOUT
        });
    }
}

fn reports_protection(status: &Value) -> bool {
    let services = status["services"].as_array().expect("services");
    let mut ports = services.iter().flat_map(|service| service["ports"].as_array().expect("ports"));
    status["unprotected"] == json!([]) && ports.all(|port| port["bypassing"] == 0)
}

fn start_init(root: &Path, programs: &[(&str, PathBuf)]) -> Process {
    let user_namespace = new_user_namespace();
    let mut unshare = command("unshare");
    unshare.args(["--mount", "--propagation=private", "sh", "-ec", BIND_FILES, "sh"]);
    unshare.args(programs.iter().map(|(name, file)| format!("{name}={}", file.display())));
    unshare.env("PATH", PATH).env("ROOT", root).env("INIT", INIT);
    unshare.env("PRIVATE_DIRECTORIES", PRIVATE_DIRECTORIES.join(" "));
    unshare.env("USER_NAMESPACE", format!("/proc/{}/ns/user", user_namespace.id()));
    spawn_until_first_line(unshare, "cannot set up the confinement")
}

/// Returns a process that holds a new user namespace, whose root is [`ROOT_ID`].
fn new_user_namespace() -> Process {
    let mut unshare = command("unshare");
    unshare.args(["--user", "sh", "-c", "echo unshared && exec cat"]);
    let holder = spawn_until_first_line(unshare, "cannot make a user namespace");
    for map in ["uid_map", "gid_map"] {
        fs::write(format!("/proc/{}/{map}", holder.id()), format!("0 {ROOT_ID} {MAPPED_IDS}"))
            .expect("map the IDs of a user namespace; run as root");
    }
    holder
}

/// Starts a command that prints a line when it is ready, and runs until its standard input closes.
fn spawn_until_first_line(mut command: Command, failure: &str) -> Process {
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let process = Process::spawn(command);
    let output = BufReader::new(process.child().stdout.take().expect("a piped stdout"));
    assert!(output.lines().next().is_some(), "{failure}");
    process
}
