//! What `check` prints, and that no command prints a secret.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hawser_e2e::{Pki, RefusingPort};
use hawser_rig::{Driver, Hawser};

use crate::common::command::{assert_says, run_to_exit};
use crate::common::log::wait_for_named;
use crate::common::work_dir::WorkDir;

const SECRET: &str = "correcthorsebattery";

#[test]
fn check_prints_a_file_that_loads_to_the_same_and_holds_no_secret() {
    let dir = WorkDir::new();
    let pki = Pki::default();
    let proxy = RefusingPort::on_loopback();
    let key = STANDARD.encode(&pki.client.key_pem);
    let cluster = [format!("certificate-authority-data: {}", STANDARD.encode(pki.ca.pem()))];
    let user = [
        format!("client-certificate-data: {}", STANDARD.encode(&pki.client.cert_pem)),
        format!("client-key-data: {key}"),
        format!("token: {SECRET}"),
    ];
    fs::write(dir.path("kubeconfig"), Pki::kubeconfig(proxy.address, &cluster, &user)).unwrap();
    fs::write(dir.path("token"), SECRET).unwrap();
    pki.write_files(&dir.path(""));
    dir.configure(
        r#"metrics = "127.0.0.1:7009"
           control = "@name"
           state-dir = "state"
           failover-after = "1500ms"
           probe-interval = "10s"
           [services.api]
           listen = ["localhost:7000", "127.0.0.2:7000"]
           backend = ["127.0.0.1:7001", "[::1]:7001"]
           kubeconfig = "kubeconfig"
           discover = true
           egress-proxy = true
           [services.web]
           listen = "127.0.0.1:7002"
           backend = "127.0.0.1:7003"
           probe = "https"
           probe-path = "/healthz?verbose"
           ca = "ca.crt"
           token-file = "token"
           source = ["127.0.0.2", "::1"]
           idle-timeout = "90s"
           send-proxy = "v2"
           access-log = true
           when-none-ready = "refuse""#,
    );
    let check = || {
        let mut command = dir.command("check --config hawser.toml");
        command.env("HTTPS_PROXY", format!("http://user:{SECRET}@{}", proxy.address));
        run_to_exit(command).success()
    };
    let printed = check();
    let kubeconfig = dir.path("kubeconfig").display().to_string();
    assert_says(&printed, &[&kubeconfig, "probe = \"apiserver\"", &proxy.address.to_string()]);
    assert_says(&printed, &["probe-interval = \"10s\""]);
    assert!(!printed.contains(SECRET) && !printed.contains(&key[40..80]), "{printed}");
    assert_says(&printed, &[r#"["127.0.0.2", "::1"]"#, "1m 30s", "\"v2\"", "access-log = true"]);
    dir.configure(&printed);
    assert_eq!(check(), printed);
}

#[test]
fn a_private_key_where_its_path_belongs_is_not_printed() {
    let dir = WorkDir::new();
    let pki = Pki::default();
    let port = RefusingPort::on_loopback();
    pki.write_files(&dir.path(""));
    let pem = &pki.client.key_pem;
    let encoded = STANDARD.encode(&pki.client.key_pem);
    for (value, secret) in
        [(format!("{pem:?}"), pem.lines().nth(1).unwrap()), (encoded.clone(), &encoded[40..80])]
    {
        let user = ["client-certificate: client.crt".to_owned(), format!("client-key: {value}")];
        let cluster = ["certificate-authority: ca.crt".to_owned()];
        fs::write(dir.path("kubeconfig"), Pki::kubeconfig(port.address, &cluster, &user)).unwrap();
        let flags = format!(
            "--listen 127.0.0.1:0 --backend {} --kubeconfig {}",
            port.address,
            dir.path("kubeconfig").display()
        );
        let [check, doctor] = ["check", "doctor"].map(|name| dir.run(&format!("{name} {flags}")));
        let mut output = format!("{check:?} {doctor:?}");
        assert_says(&output, &["not shown"]);
        // hawser waits for a missing file to appear, but refuses a name that is too long for a
        // file.
        if check.code == Some(0) {
            let hawser = dir.launch(Hawser::builder(Driver::Uring).args(flags.split(' ')));
            wait_for_named(&hawser, "credentials");
            output += &format!(
                "{} {} {:?}",
                dir.status(),
                dir.control("events").success(),
                hawser.events()
            );
        }
        assert!(!output.contains(secret), "{output}");
    }
}

#[test]
fn a_token_where_its_path_belongs_is_not_printed() {
    let dir = WorkDir::new();
    let port = RefusingPort::on_loopback();
    let join_token = format!("K10{}::server:{SECRET}", "0".repeat(64));
    for command in ["check", "run", "doctor"] {
        let flags = format!("--listen 127.0.0.1:0 --backend {} --probe supervisor", port.address);
        let output = dir.run(&format!("{command} {flags} --token-file {join_token}")).failure(2);
        assert!(output.contains("not shown") && !output.contains(SECRET), "{output}");
    }
}

#[test]
fn backups_and_weights_are_printed_as_a_file_that_gives_the_same_again() {
    let dir = WorkDir::new();
    let flags = "--listen 127.0.0.1:0 --backend a.test:1,[::1]:1 --backup b.test:1 \
                 --weight [::1]:1=3 b.test:1=2 --balance nearest";

    let printed = dir.run(&format!("check {flags}")).success();

    assert_says(
        &printed,
        &[
            "backend = [\"a.test:1\", \"[::1]:1\"]\n",
            "balance = \"nearest\"\nbackup = [\"b.test:1\"]\n",
            "weight = [\"[::1]:1=3\", \"b.test:1=2\"]\n",
        ],
    );
    dir.configure(&printed);
    assert_eq!(dir.run("check --config hawser.toml").success(), printed);
    let refusal = dir.run("check --node --backup b.test:1").failure(2);
    assert_says(&refusal, &["--backup b.test:1 is a name", "give the IP address"]);
}
