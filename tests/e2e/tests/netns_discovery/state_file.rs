//! `--state-dir`: the last good list survives a restart, and no fault of the state file stops the
//! proxy.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use hawser_e2e::{HawserExt, Server, Session, after_mounts, assert_new_client_is_reset};
use hawser_rig::{Hawser, HawserBuilder, WAIT_TIMEOUT, command, hawser_binary, run, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Node, address, apiserver, on_a_node, publish, wait_for_list, wait_for_named, warnings,
};

struct StateDir(TempDir);

impl StateDir {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn holding(contents: impl AsRef<[u8]>) -> Self {
        let state = Self::new();
        fs::write(state.file(), contents).unwrap();
        state
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("default-6443.json")
    }

    fn hawser(&self, node: &Node, configured: &Server) -> HawserBuilder {
        let builder = node.hawser([configured], "--listen 127.0.0.1:6443 --discover");
        builder.arg("--state-dir").arg(self.0.path())
    }
}

#[track_caller]
fn wait_until_saved(file: &Path, servers: &[SocketAddr]) {
    wait_until(&format!("{servers:?} to be saved"), 2 * WAIT_TIMEOUT, || {
        let state = serde_json::from_slice::<Value>(&fs::read(file).unwrap_or_default());
        state.is_ok_and(|state| state["servers"] == json!(servers))
    });
}

fn state_json(configured: SocketAddr, servers: &[SocketAddr]) -> String {
    json!({"version": 1, "configured": [configured], "servers": servers}).to_string()
}

/// Changes the list twice, so that hawser would repeat its warning if it did so for every save.
#[track_caller]
fn assert_serves_with_one_warning(hawser: &Hawser, server: &Server, words: &str) {
    for version in 2..=3 {
        let list = [server.address, address(version)];
        publish([server], version.into(), &list);
        wait_for_list(hawser, &list);
        assert!(wait_for_named(hawser, "state_file").text("reason").contains(words));
    }
    thread::sleep(Duration::from_secs(1));
    assert_eq!(Session::open(hawser.address()).backend, server.address);
    assert_eq!(warnings(hawser).len(), 1);
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_node_reboots_into_the_last_good_list_from_which_dead_addresses_have_gone() {
    on_a_node(|node| {
        let state = StateDir::new();
        let [mut configured, mut dead, survivor] = node.apiservers();
        let all = [configured.address, dead.address, survivor.address];
        publish([&configured, &dead, &survivor], 1, &all);
        let hawser = state.hawser(node, &configured).start();
        wait_until_saved(&state.file(), &all);

        dead.kill();
        publish([&configured, &survivor], 2, &[survivor.address]);
        wait_until_saved(&state.file(), &[survivor.address]);
        hawser.kill();
        configured.kill();

        let hawser = state.hawser(node, &configured).start();
        assert_eq!(Session::open(hawser.address()).backend, survivor.address);
        hawser.wait_until_ready([&survivor]);
        assert_eq!(hawser.state(dead.address), "unknown");
        assert_eq!(warnings(&hawser).len(), 0);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn the_first_client_waits_for_a_slow_disk() {
    on_a_node(|node| {
        let state = StateDir::new();
        let [mut configured, survivor] = node.apiservers();
        configured.kill();
        run(command("mkfifo").arg(state.file()));
        let file = state.file();
        let contents = state_json(configured.address, &[survivor.address]);
        thread::spawn(move || {
            // This waits for hawser to open the other end.
            let mut pipe = fs::File::create(file).unwrap();
            thread::sleep(Duration::from_millis(300));
            pipe.write_all(contents.as_bytes()).unwrap();
        });

        let hawser = state.hawser(node, &configured).start();

        assert_eq!(Session::open(hawser.address()).backend, survivor.address);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_disk_that_never_answers_stops_neither_serving_nor_discovery() {
    on_a_node(|node| {
        let state = StateDir::new();
        let [server] = node.apiservers();
        publish([&server], 1, &[server.address]);
        run(command("mkfifo").arg(state.file()));

        let hawser = state.hawser(node, &server).start();

        assert_eq!(Session::open(hawser.address()).backend, server.address);
        wait_for_list(&hawser, &[server.address]);
        hawser.stop_cleanly();
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_list_remembered_for_another_configured_server_is_not_used() {
    on_a_node(|node| {
        let [mut configured, foreign] = node.apiservers();
        configured.kill();
        let state = StateDir::holding(state_json(address(9), &[foreign.address]));

        let hawser = state.hawser(node, &configured).start();

        assert!(wait_for_named(&hawser, "state_file").text("reason").contains("another"));
        assert_new_client_is_reset(hawser.address());
        publish([&configured], 1, &[configured.address]);
        configured.listen();
        wait_until_saved(&state.file(), &[configured.address]);
        assert!(foreign.recorded().connections.is_empty());
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_damaged_file_costs_one_warning_and_is_replaced() {
    let whole = state_json(address(1), &[address(9)]);
    for damage in [&whole.as_bytes()[..30], b"", &[0; 4096], b"\xC3\x28", br#"{"version":1}"#] {
        on_a_node(|node| {
            let state = StateDir::holding(damage);
            let [server] = node.apiservers();
            publish([&server], 1, &[server.address]);

            let hawser = state.hawser(node, &server).start();

            assert_serves_with_one_warning(&hawser, &server, "cannot be used");
            wait_until_saved(&state.file(), &[server.address, address(3)]);
        });
    }
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_newer_file_costs_one_warning_and_is_left_untouched() {
    on_a_node(|node| {
        let newer = r#"{"version": 2, "servers": {"of": "another shape"}}"#;
        let state = StateDir::holding(newer);
        let [server] = node.apiservers();
        publish([&server], 1, &[server.address]);

        let hawser = state.hawser(node, &server).start();

        assert_serves_with_one_warning(&hawser, &server, "newer");
        hawser.stop_cleanly();
        assert_eq!(fs::read_to_string(state.file()).unwrap(), newer);
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_read_only_disk_costs_one_warning_and_is_still_read() {
    on_a_node(|node| {
        let [server, mut configured] = [address(1), address(9)].map(|at| apiserver(&node.pki, at));
        configured.kill();
        let state = StateDir::holding(state_json(configured.address, &[server.address]));
        publish([&server], 1, &[server.address]);

        let mounts = format!("mount --bind -o ro {0} {0}", state.0.path().display());
        let launcher = after_mounts(&node.host, &mounts, hawser_binary());
        let hawser = state.hawser(node, &configured).launcher(launcher).start();

        assert_serves_with_one_warning(&hawser, &server, "read-only");
    });
}

#[test]
#[ignore = "needs root, ip and nft"]
fn a_full_disk_costs_one_warning_keeps_the_old_file_and_is_tried_again() {
    on_a_node(|node| {
        let state = StateDir::new();
        let [server] = node.apiservers();
        publish([&server], 1, &[server.address]);
        let mounts = format!("mount -t tmpfs -o size=64k tmpfs {}", state.0.path().display());
        let launcher = after_mounts(&node.host, &mounts, hawser_binary());
        let hawser = state.hawser(node, &server).launcher(launcher).start();
        let file = PathBuf::from(format!("/proc/{}/root{}", hawser.id(), state.file().display()));
        wait_until_saved(&file, &[server.address]);

        let ballast = file.with_file_name("ballast");
        fs::write(&ballast, vec![1; 128 << 10]).unwrap_err();

        assert_serves_with_one_warning(&hawser, &server, "no space");
        wait_until_saved(&file, &[server.address]);

        fs::remove_file(ballast).unwrap();
        wait_until_saved(&file, &[server.address, address(3)]);
        let names = fs::read_dir(file.parent().unwrap()).unwrap().map(|it| it.unwrap().file_name());
        assert_eq!(names.filter(|name| !name.to_string_lossy().starts_with("events-")).count(), 1);
    });
}
