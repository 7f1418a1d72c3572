//! Each package from installation to removal, by the commands of `docs/install.md`.

use std::fs;
use std::path::Path;

use hawser_e2e::Session;
use hawser_rig::{Daemon, WAIT_TIMEOUT, command, wait_until};

use crate::node::{Node, SERVERS, wait_until_serving};
use crate::{assert_relays_and_fails_over, sh, write};

const CONFIG: &str = "/etc/hawser/hawser.toml";

/// A package's shell commands. They run in the directory of the first or the second revision.
struct Package {
    prefix: &'static str,
    install: &'static str,
    upgrade: &'static str,
    remove: &'static str,
}

const DEB: Package = Package {
    prefix: "/usr",
    install: "dpkg --install hawser_*.deb",
    upgrade: "dpkg --install hawser_*.deb",
    remove: "dpkg --remove hawser",
};

/// `--nodeps` is needed because rpm's database on Debian does not list `/bin/sh`.
const RPM: Package = Package {
    prefix: "/usr",
    install: "rpm --upgrade --nodeps hawser-*.rpm",
    upgrade: "rpm --upgrade --nodeps hawser-*.rpm",
    remove: "rpm --erase hawser",
};

const TARBALL: Package = Package {
    prefix: "/usr/local",
    install: "tar -xf hawser-*.tar.gz -C /usr/local --strip-components=1
        install -D -m 644 /usr/local/share/hawser/hawser.toml /etc/hawser/hawser.toml
        install -m 644 /usr/local/lib/systemd/system/hawser.service /etc/systemd/system/",
    upgrade: "tar -xf hawser-*.tar.gz -C /usr/local --strip-components=1
        install -m 644 /usr/local/lib/systemd/system/hawser.service /etc/systemd/system/
        systemctl daemon-reload; hawser upgrade --control @hawser/control/node",
    remove: "systemctl disable --now hawser
        tar -tf hawser-*.tar.gz | cut -d/ -f2- | (cd /usr/local && xargs rm)
        rm /etc/systemd/system/hawser.service",
};

#[track_caller]
fn with_revision(revision: u8, script: &str) {
    sh(&format!("cd /payload/{revision}; {script}"));
}

fn property(unit: &str, name: &str) -> String {
    sh(&format!("systemctl show --value --property {name} {unit}"))
}

fn time(unit: &str, name: &str) -> u64 {
    property(unit, &format!("{name}TimestampMonotonic")).parse().unwrap()
}

/// Returns the process ID.
fn install_and_start(package: &Package) -> String {
    with_revision(1, "sha256sum --check SHA256SUMS");
    with_revision(1, package.install);
    for file in
        ["man/man1/hawser-run.1.gz", "bash-completion/completions/hawser", "hawser/pod.yaml"]
    {
        assert!(Path::new(package.prefix).join("share").join(file).exists(), "no {file}");
    }
    assert_eq!(property("hawser", "ActiveState"), "inactive");
    // Both units start in one transaction, as they do at boot.
    sh("systemctl enable hawser; systemctl start multi-user.target");
    let started = time("hawser", "ActiveEnter");
    assert!(0 < started && started <= time("k3s-agent", "ExecMainStart"), "k3s started first");
    assert_eq!(wait_until_serving("hawser")["driver"], "uring");
    property("hawser", "MainPID")
}

fn install_upgrade_and_remove(package: &Package) {
    let mut node = Node::new();
    let first = install_and_start(package);
    let process = fs::read_to_string(format!("/proc/{first}/status")).unwrap();
    // These bits are CAP_NET_ADMIN and CAP_DAC_READ_SEARCH.
    assert!(process.contains("CapEff:\t0000000000001004") && process.contains("Seccomp:\t2"));
    wait_until("the state file", WAIT_TIMEOUT, || sh("ls /var/lib/hawser").contains("-6444.json"));

    assert!(sh("hawser check").contains("node = \"auto\""));

    let mut session = Session::open(node.listener);
    let invocation = property("hawser", "InvocationID");
    sh(&format!(
        "echo '# edited' >>{CONFIG}; systemctl reload hawser; systemctl restart k3s-agent"
    ));
    session.assert_works();

    // The package's upgrade script must find the service's instance while another is running.
    let mut trial = command("hawser");
    trial.args(["run", "--node", "--observe"]);
    let trial = Daemon::spawn("a trial", trial);
    trial.wait_until_ready(|| trial.log().contains("control socket"));
    let request_loop = session.request_in_background();
    with_revision(2, package.upgrade);
    drop(trial);
    let second = wait_until_serving("hawser")["pid"].to_string();
    assert_ne!(second, first);
    assert_eq!(property("hawser", "MainPID"), second);
    let binary = fs::read_link(format!("/proc/{second}/exe")).unwrap();
    assert_eq!(binary, Path::new(package.prefix).join("bin/hawser"));
    let fed = time("hawser", "Watchdog");
    wait_until("the watchdog to be fed", WAIT_TIMEOUT, || time("hawser", "Watchdog") > fed);
    assert_eq!(property("hawser", "InvocationID"), invocation, "it was restarted");
    assert_eq!(property("hawser", "UnitFileState"), "enabled");
    assert!(fs::read_to_string(CONFIG).unwrap().contains("# edited"));
    drop(request_loop.stop().expect("the connection outlives the upgrade"));

    assert_relays_and_fails_over(node.listener, &mut node.servers);

    with_revision(2, package.remove);
    let sockets = sh("ss --listening --tcp --unix --processes");
    assert!(!sockets.contains("hawser"), "{sockets}");
    assert_eq!(sh("find /etc/systemd -name 'hawser*'"), "");
    assert!(!binary.exists());
    assert_eq!(sh(&format!("find {}/share -type f -path '*hawser*'", package.prefix)), "");
    Session::open(node.listener).assert_works();
}

#[test]
#[ignore = "needs deploy/test"]
fn the_deb() {
    install_upgrade_and_remove(&DEB);
}

#[test]
#[ignore = "needs deploy/test"]
fn the_rpm() {
    install_upgrade_and_remove(&RPM);
}

#[test]
#[ignore = "needs deploy/test"]
fn the_tarball() {
    install_upgrade_and_remove(&TARBALL);
}

#[test]
#[ignore = "needs deploy/test"]
fn the_tarball_where_usr_is_read_only() {
    let mut node = Node::new();
    with_revision(
        1,
        "unshare --mount sh -ec '
        mount --bind -o ro /usr /usr
        mkdir -p /opt/hawser && tar -xf hawser-*.tar.gz -C /opt/hawser --strip-components=1
        install -D -m 644 /opt/hawser/share/hawser/hawser.toml /etc/hawser/hawser.toml
        sed s,/usr/local/,/opt/hawser/, /opt/hawser/lib/systemd/system/hawser.service >/etc/systemd/system/hawser.service
        systemctl enable --now hawser'",
    );
    wait_until_serving("/opt/hawser/bin/hawser");
    sh("systemctl reload hawser");
    assert_relays_and_fails_over(node.listener, &mut node.servers);
}

#[test]
#[ignore = "needs deploy/test"]
fn an_upgrade_that_cannot_start_fails_and_leaves_the_old_process_serving() {
    let node = Node::new();
    let pid = install_and_start(&DEB);
    let mut session = Session::open(node.listener);
    let good = fs::read_to_string(CONFIG).unwrap();
    write(CONFIG, "nod = true");
    let message = sh(&format!("cd /payload/2; ! {} 2>&1", DEB.upgrade));
    assert!(message.contains("did you mean node?"), "{message}");
    assert_eq!(property("hawser", "MainPID"), pid);
    session.assert_works();

    write(CONFIG, &good);
    sh("dpkg --configure hawser");
    assert_ne!(property("hawser", "MainPID"), pid);
    session.assert_works();
}

#[test]
#[ignore = "needs deploy/test"]
fn systemd_replaces_an_upgraded_hawser_that_crashes_or_freezes() {
    let _node = Node::new();
    install_and_start(&DEB);
    for (signal, restarts) in [("KILL", "1"), ("STOP", "2")] {
        sh("hawser upgrade");
        let pid = wait_until_serving("hawser")["pid"].to_string();
        sh(&format!("kill -{signal} {pid}"));
        wait_until("a restart", 3 * WAIT_TIMEOUT, || property("hawser", "NRestarts") == restarts);
        assert_ne!(wait_until_serving("hawser")["pid"].to_string(), pid);
    }
}

#[test]
#[ignore = "needs deploy/test"]
fn the_unit_can_be_given_a_low_port_or_another_user_and_stops_cleanly_after_an_upgrade() {
    let _node = Node::new();
    with_revision(1, DEB.install);
    for (port, line) in
        [(443, "CapabilityBoundingSet=CAP_NET_BIND_SERVICE"), (7443, "DynamicUser=yes")]
    {
        write(CONFIG, &format!("listen = '127.0.0.1:{port}'\nbackend = {SERVERS:?}"));
        write("/run/systemd/system/hawser.service.d/edit.conf", &format!("[Service]\n{line}\n"));
        sh("systemctl daemon-reload; systemctl restart hawser");
        assert_eq!(wait_until_serving("hawser")["driver"], "uring");
        let mut session = Session::open(([127, 0, 0, 1], port).into());
        sh("systemctl reload hawser; hawser upgrade");
        session.assert_works();
        sh("systemctl stop hawser");
        assert_eq!(property("hawser", "Result"), "success", "it was killed");
    }
}
