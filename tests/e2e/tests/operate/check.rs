//! What `check` prints, and the secrets that no command does.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hawser_e2e::{Pki, RefusingPort};
use hawser_rig::{Driver, Hawser};

use crate::common::work_dir::{Site, assert_says, finish, logged};

const SECRET: &str = "correcthorsebattery";

#[test]
fn check_prints_a_file_that_loads_to_the_same_and_holds_no_secret() {
    let (site, pki, proxy) = (Site::new(), Pki::default(), RefusingPort::on_loopback());
    let key = STANDARD.encode(&pki.client.key_pem);
    let cluster = [format!("certificate-authority-data: {}", STANDARD.encode(pki.ca.pem()))];
    let user = [
        format!("client-certificate-data: {}", STANDARD.encode(&pki.client.cert_pem)),
        format!("client-key-data: {key}"),
        format!("token: {SECRET}"),
    ];
    fs::write(site.path("kubeconfig"), Pki::kubeconfig(proxy.address, &cluster, &user)).unwrap();
    fs::write(site.path("token"), SECRET).unwrap();
    pki.write_files(&site.path(""));
    site.configure(
        r#"metrics = "127.0.0.1:7009"
           control = "@name"
           state-dir = "state"
           failover-after = "1500ms"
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
           when-none-ready = "refuse""#,
    );
    let check = || {
        let mut command = site.command("check --config hawser.toml");
        command.env("HTTPS_PROXY", format!("http://user:{SECRET}@{}", proxy.address));
        finish(command).success()
    };
    let printed = check();
    let kubeconfig = site.path("kubeconfig").display().to_string();
    assert_says(&printed, &[&kubeconfig, "probe = \"apiserver\"", &proxy.address.to_string()]);
    assert!(!printed.contains(SECRET) && !printed.contains(&key[40..80]), "{printed}");
    site.configure(&printed);
    assert_eq!(check(), printed);
}

#[test]
fn a_private_key_where_its_path_belongs_is_not_printed() {
    let (site, pki, port) = (Site::new(), Pki::default(), RefusingPort::on_loopback());
    pki.write_files(&site.path(""));
    let (pem, encoded) = (&pki.client.key_pem, STANDARD.encode(&pki.client.key_pem));
    for (value, secret) in
        [(format!("{pem:?}"), pem.lines().nth(1).unwrap()), (encoded.clone(), &encoded[40..80])]
    {
        let user = ["client-certificate: client.crt".to_owned(), format!("client-key: {value}")];
        let cluster = ["certificate-authority: ca.crt".to_owned()];
        fs::write(site.path("kubeconfig"), Pki::kubeconfig(port.address, &cluster, &user)).unwrap();
        let flags = format!(
            "--listen 127.0.0.1:0 --backend {} --kubeconfig {}",
            port.address,
            site.path("kubeconfig").display()
        );
        let [check, doctor] = ["check", "doctor"].map(|name| site.run(&format!("{name} {flags}")));
        let mut said = format!("{check:?} {doctor:?}");
        assert_says(&said, &["not shown"]);
        // A missing file is waited for, but a name too long to be a file's is an error.
        if check.code == Some(0) {
            let hawser = site.launch(Hawser::builder(Driver::Uring).args(flags.split(' ')));
            logged(&hawser, "credentials");
            said += &format!(
                "{} {} {:?}",
                site.status(),
                site.ask("events").success(),
                hawser.events()
            );
        }
        assert!(!said.contains(secret), "{said}");
    }
}

#[test]
fn a_token_where_its_path_belongs_is_not_printed() {
    let (site, port) = (Site::new(), RefusingPort::on_loopback());
    let join_token = format!("K10{}::server:{SECRET}", "0".repeat(64));
    // A password is only a missing file, which is a finding of doctor's.
    for (token, doctors_code) in [(SECRET, 1), (&join_token, 2)] {
        for (command, code) in [("check", 2), ("run", 2), ("doctor", doctors_code)] {
            let flags =
                format!("--listen 127.0.0.1:0 --backend {} --probe supervisor", port.address);
            let said = site.run(&format!("{command} {flags} --token-file {token}")).failure(code);
            assert!(said.contains("not shown") && !said.contains(SECRET), "{said}");
        }
    }
}
