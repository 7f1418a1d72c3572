//! The systemd unit, checked with `systemd-analyze`. `deploy/test` runs it under a real systemd.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use hawser_rig::{command, hawser_binary};

use crate::common::command::{Finished, assert_says, run_to_exit};
use crate::common::work_dir::WorkDir;
use crate::read_shipped;

fn analyze(arguments: &str) -> Finished {
    let dir = WorkDir::new();
    let binary = hawser_binary().to_str().unwrap();
    let unit = read_shipped("hawser.service").replace("/usr/bin/hawser", binary);
    fs::write(dir.path("hawser.service"), unit).unwrap();
    // A private unit path keeps out this machine's units, which may be faulty or missing.
    fs::write(dir.path("sysinit.target"), "[Unit]\n").unwrap();
    let mut analyze = command("systemd-analyze");
    analyze.env("SYSTEMD_UNIT_PATH", dir.path(""));
    analyze.args(arguments.split(' ')).arg(dir.path("hawser.service"));
    run_to_exit(analyze)
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_has_no_complaint() {
    let verdict = analyze("verify --man=no");
    // An unknown key is only a warning and does not change the exit status, so the output is
    // checked too.
    assert_eq!(verdict.stderr, "");
    verdict.success();
}

#[test]
#[ignore = "needs systemd-analyze"]
fn its_exposure_is_at_most_3() {
    analyze("security --offline=true --threshold=30").success();
}

fn setting(key: &str) -> String {
    let unit = read_shipped("hawser.service");
    let value = unit.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    value.unwrap().to_owned()
}

#[test]
#[ignore = "needs root and setpriv"]
fn its_capabilities_are_enough_to_read_a_login_users_files() {
    const LOGIN_USER: Option<u32> = Some(1000);
    let dir = WorkDir::new();
    let kubeconfig = "clusters:\n- cluster: {server: 'https://127.0.0.1:7000'}\ncontexts: []\n";
    fs::create_dir_all(dir.path("home/agent")).unwrap();
    fs::write(dir.path("home/config.yaml"), "server: https://192.0.2.1:6443").unwrap();
    fs::write(dir.path("home/agent/kubelet.kubeconfig"), kubeconfig).unwrap();
    for (path, mode) in [
        ("home", 0o700),
        ("home/config.yaml", 0o600),
        ("home/agent", 0o700),
        ("home/agent/kubelet.kubeconfig", 0o600),
    ] {
        chown(dir.path(path), LOGIN_USER, LOGIN_USER).unwrap();
        fs::set_permissions(dir.path(path), Permissions::from_mode(mode)).unwrap();
    }
    let check_with = |capabilities: &str| {
        let added = capabilities.to_lowercase().replace("cap_", ",+").replace(' ', "");
        let mut setpriv = command("setpriv");
        setpriv.args(["--no-new-privs", "--inh-caps=-all", &format!("--bounding-set=-all{added}")]);
        setpriv.arg(hawser_binary()).args(["check", "--node", "k3s", "--role", "agent"]);
        setpriv.args(["--node-config", "home/config.yaml", "--data-dir", "home"]);
        setpriv.current_dir(dir.path(""));
        run_to_exit(setpriv)
    };

    let printed = check_with(&setting("CapabilityBoundingSet")).success();
    assert_says(&printed, &["192.0.2.1:6443", "localhost:7000"]);
    assert_says(&check_with("").failure(2), &["cannot read it", "CAP_DAC_READ_SEARCH"]);
}

#[test]
fn it_allows_what_reclaiming_and_a_data_directory_under_home_need_and_no_more() {
    assert_eq!(setting("CapabilityBoundingSet"), "CAP_NET_ADMIN CAP_DAC_READ_SEARCH");
    assert_eq!(setting("RestrictAddressFamilies"), "AF_INET AF_INET6 AF_NETLINK AF_UNIX");
    assert_eq!(setting("ProtectHome"), "read-only");
}
