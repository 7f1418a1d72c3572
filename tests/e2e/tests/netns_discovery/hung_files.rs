//! Files that stop answering while hawser runs. A named pipe with no writer stands for a hung disk.

use std::fs;

use hawser_e2e::{HawserExt, after_mounts};
use hawser_rig::{Hawser, WAIT_TIMEOUT, command, hawser_binary, run, wait_until};
use tempfile::TempDir;

use crate::on_a_node;

fn file_threads(hawser: &Hawser) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", hawser.id())).unwrap().flatten();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.filter(|name| name.trim() == "file-io").count()
}

#[test]
#[ignore = "needs root, ip and nft"]
fn hung_files_cost_one_thread_each_and_stop_no_probe() {
    on_a_node(|node| {
        let directory = TempDir::new().unwrap();
        let hosts = directory.path().join("hosts");
        let state_file = directory.path().join("default-6443.json");
        run(command("mkfifo").arg(&hosts).arg(state_file));
        let mounts = format!("mount --bind {} /etc/hosts", hosts.display());
        let [mut server] = node.apiservers();
        let flags = "--listen 127.0.0.1:6443 --discover --backend a.test:6443 b.test:6443";
        let builder = node.hawser([&server], flags).arg("--state-dir").arg(directory.path());
        let hawser = builder.launcher(after_mounts(&node.host, &mounts, hawser_binary())).start();
        hawser.wait_until_ready([&server]);

        fs::remove_file(&node.pki.client.key_path).unwrap();
        run(command("mkfifo").arg(&node.pki.client.key_path));
        wait_until("three reads to hang", WAIT_TIMEOUT, || file_threads(&hawser) == 3);
        hawser.wait_for_event("the warning", 2 * WAIT_TIMEOUT, |event| {
            event.is("dns_failed") && event.text("reason").contains("/etc/hosts")
        });

        server.kill();
        hawser.wait_for_state(server.address, "down", WAIT_TIMEOUT);
        assert_eq!(file_threads(&hawser), 3);
        hawser.stop_cleanly();
    });
}
