//! A token or key in the wrong place, and any secret on a line with a mistake, is never printed.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use hawser_e2e::{Pki, Server};
use hawser_rig::WAIT_TIMEOUT;

use crate::{Site, assert_accepted, finish};

const SECRET: &str = "hunter2hunter2xy";
const NODE: &str = "--node k3s --role agent --data-dir data";

/// Secrets with a recognisable form. A plain password cannot be told from a path or an address.
fn tokens() -> Vec<String> {
    vec![
        format!("K10{}::server:{SECRET}", "0".repeat(64)),
        format!("abcdef.{SECRET}"),
        format!("eyJhbGciOiJSUzI1NiJ9.{SECRET}.c2ln"),
        format!("-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n"),
        format!("{}{SECRET}", BASE64_STANDARD.encode("-----BEGIN PRIVATE")),
        format!("apiVersion: v1\nusers:\n- user:\n    token: {SECRET}"),
    ]
}

#[track_caller]
fn assert_secret_is_hidden(command: Command) {
    let description = format!("{command:?}");
    let (code, printed) = finish(command);
    assert!(
        matches!(code, Some(0..=2)) && !printed.is_empty() && !printed.contains(SECRET),
        "{description}: {printed}"
    );
}

#[test]
fn in_place_of_a_file() {
    let site = Site::new();
    for secret in tokens() {
        for (key, others) in [
            ("token-file", "--ca ca.crt"),
            ("key", "--cert client.crt"),
            ("cert", "--key client.key"),
            ("ca", ""),
            ("kubeconfig", ""),
        ] {
            let mut flag = site.service("run", others);
            let mut variable = site.service("run", others);
            flag.arg(format!("--{key}")).arg(&secret);
            variable.env(format!("HAWSER_{}", key.to_uppercase().replace('-', "_")), &secret);
            site.write("hawser.toml", format!("{key} = {secret:?}"));
            let mut file = site.service("check", &format!("{others} --config"));
            file.arg(site.path("hawser.toml"));
            for command in [flag, variable, file] {
                assert_secret_is_hidden(command);
            }
        }
        for flags in ["check --config".to_owned(), format!("check {NODE} --node-config")] {
            let mut command = site.hawser(&flags);
            command.arg(&secret);
            assert_secret_is_hidden(command);
        }
    }
}

#[test]
fn in_place_of_any_other_value() {
    let site = Site::new();
    for secret in tokens() {
        for flags in ["--state-dir", "--control", "--data-dir", "--backend", "--probe", "--observe"]
        {
            let mut command = site.service("check", flags);
            command.arg(&secret);
            assert_secret_is_hidden(command);
        }
        let mut switch = site.service("check", "");
        switch.arg(format!("--observe={secret}"));
        assert_secret_is_hidden(switch);
        for text in [
            format!("{secret:?} = 1"),
            format!("token = {secret:?}"),
            format!("key = {secret}"),
            secret,
        ] {
            site.write("hawser.toml", text);
            assert_secret_is_hidden(site.hawser("check --config hawser.toml"));
        }
    }
}

#[test]
fn in_a_variable_that_help_would_show() {
    let site = Site::new();
    let mut help = site.hawser("run --help");
    for name in ["TOKEN_FILE", "KEY", "KUBECONFIG", "CONFIG", "BACKEND", "PROBE_PATH"] {
        help.env(format!("HAWSER_{name}"), SECRET);
    }
    let printed = assert_accepted(help);
    assert!(printed.contains("HAWSER_TOKEN_FILE") && !printed.contains(SECRET), "{printed}");
}

#[test]
fn in_a_kubeconfig_where_a_path_belongs() {
    for (key, secret) in [
        ("tokenFile", format!("abcdef.{SECRET}")),
        ("client-key", format!("LS0tLS1CRUdJTi/{SECRET}")),
    ] {
        let site = Site::new();
        let cluster = ["certificate-authority: ca.crt".to_owned()];
        let user = [format!("{key}: {secret}")];
        site.write("kube/ca.crt", site.pki.ca.pem());
        site.write("kube/config", Pki::kubeconfig(site.backend.address, &cluster, &user));
        let hawser = site.start(&format!(
            "listen = '127.0.0.1:0'\nbackend = '{}'\nkubeconfig = 'kube/config'",
            site.backend.address
        ));
        hawser.wait_for_event("a warning", WAIT_TIMEOUT, |event| event.is("credentials"));
        let mut printed = format!("{:?}", hawser.events());
        for command in ["status", "events"] {
            printed +=
                &assert_accepted(site.hawser(&format!("{command} --json --control control")));
        }
        assert!(printed.contains("kube/(not shown") && !printed.contains(SECRET), "{printed}");
    }
}

#[test]
fn on_a_line_with_a_mistake() {
    let site = Site::new();
    for line in [
        "token: \"@",
        "token: @: x",
        "\ttoken: @",
        "token: *@",
        "token: \"\\q@\"",
        "server: @\nusers: @",
        "server: !!int @\nusers: !!binary @",
        "lb-server-port: @\nclusters: [{cluster: {insecure-skip-tls-verify: @}}]",
        "@: 1\n@: 2\n]",
        "current-context: abcdef.@\nserver: https://user:@/x",
        "@",
    ] {
        site.write("file", line.replace('@', SECRET));
        assert_secret_is_hidden(site.service("check", "--kubeconfig file"));
        assert_secret_is_hidden(site.hawser(&format!("check {NODE} --node-config file")));
        assert_secret_is_hidden(site.hawser("check --config file"));
    }
}

#[test]
fn in_a_probes_query() {
    let site = Site::new();
    let server = Server::start();
    for (probe, status) in [("http", 500), ("websocket", 200)] {
        server.set_path("/ready", status, "");
        let hawser = site.start(&format!(
            "listen = '127.0.0.1:0'\nbackend = '{}'\nprobe = '{probe}'\nprobe-path = '/ready?token={SECRET}'",
            server.address
        ));
        hawser.wait_for_state(server.address, "not-ready", WAIT_TIMEOUT);
        hawser.stop();
        let printed = format!("{:?}", hawser.events());
        assert!(printed.contains("/ready answered") && !printed.contains(SECRET), "{printed}");
    }
}
