//! Each file at its limits and past them. `check` reads them as `run` does, and dials nothing.

use std::io::Write;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use hawser_e2e::{Pki, Server, Session};
use hawser_rig::{WAIT_TIMEOUT, command, run};

use crate::{MIB, Site, assert_accepted, assert_refused, finish, repeated};

/// Each flag that names a file, with the other flags that it needs, and the limit on the file.
const FILE_FLAGS: [(&str, &str); 7] = [
    ("--config", "1 MiB"),
    ("--node k3s --role agent --data-dir data --node-config", "1 MiB"),
    ("--kubeconfig", "16 MiB"),
    ("--ca", "16 MiB"),
    ("--ca ca.crt --key client.key --cert", "16 MiB"),
    ("--ca ca.crt --cert client.crt --key", "16 MiB"),
    ("--ca ca.crt --token-file", "16 MiB"),
];

fn check(site: &Site, flags: &str, file: &str) -> Command {
    if flags.starts_with("--node") || flags == "--config" {
        site.hawser(&format!("check {flags} {file}"))
    } else {
        site.service("check", &format!("{flags} {file}"))
    }
}

fn check_text(site: &Site, flags: &str, text: &str) -> Command {
    site.write("file", text);
    check(site, flags, "file")
}

fn services(count: usize, listeners: usize, backends: usize) -> String {
    repeated(count, |service| {
        let listen = repeated(listeners, |n| format!("\"127.0.{service}.{}:7000\",", n + 1));
        let backend = repeated(backends, |n| format!("\"server-{n}.control-plane.test:6443\",\n"));
        format!("[services.s{service}]\nlisten = [{listen}]\nbackend = [{backend}]\n")
    })
}

#[test]
fn an_endless_or_huge_file_is_refused() {
    let site = Site::new();
    std::fs::File::create(site.path("huge")).unwrap().set_len(64 << 30).unwrap();
    for (flags, limit) in FILE_FLAGS {
        for file in ["/dev/zero", "huge"] {
            assert_refused(check(&site, flags, file), &[file, "larger than the limit", limit]);
        }
    }
}

#[test]
fn a_named_pipe_is_read_once_it_has_a_writer() {
    let site = Site::new();
    let pipe = site.path("pipe");
    run(command("mkfifo").arg(&pipe));
    // Opening the pipe for writing waits until hawser has opened it for reading.
    std::thread::spawn(move || std::fs::write(pipe, services(1, 1, 1)).unwrap());
    assert!(assert_accepted(check(&site, "--config", "pipe")).contains("[services.s0]"));
}

#[test]
fn a_mistyped_path_is_named() {
    let site = Site::new();
    for (flags, _) in FILE_FLAGS {
        for path in ["ca.ctr", "pki/cluster-ca"] {
            assert_refused(check(&site, flags, path), &[path]);
        }
    }
}

#[test]
fn a_pipe_that_ends_is_read() {
    let site = Site::new();
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(services(1, 1, 1).as_bytes()).unwrap();
    drop(writer);
    let mut command = check(&site, "--config", "/dev/stdin");
    command.stdin(reader);
    assert!(assert_accepted(command).contains("[services.s0]"));
}

#[test]
fn a_reload_from_a_pipe_or_a_device_changes_nothing() {
    let site = Site::new();
    let server = Server::start();
    let hawser = site.start(&format!("listen = '127.0.0.1:0'\nbackend = '{}'", server.address));
    let mut session = Session::open(hawser.address());
    for (make, cause) in
        [(&["mkfifo"][..], "cannot be read in time"), (&["ln", "-s", "/dev/zero"], "1 MiB")]
    {
        std::fs::remove_file(site.path("hawser.toml")).unwrap();
        run(command(make[0]).args(&make[1..]).arg(site.path("hawser.toml")));
        let (code, printed) = finish(site.hawser("reload --control control"));
        assert!(code == Some(1) && printed.contains(cause), "{printed}");
        session.assert_works();
    }
    hawser.wait_for_state(server.address, "ready", WAIT_TIMEOUT);
}

#[test]
fn the_largest_configuration_is_accepted() {
    let site = Site::new();
    let printed = assert_accepted(check_text(&site, "--config", &services(64, 32, 256)));
    assert_eq!(printed.matches("control-plane.test").count(), 64 * 256);
    let printed = assert_accepted(check_text(&site, "--config", &services(16, 1, 1024)));
    assert_eq!(printed.matches("control-plane.test").count(), 16 * 1024);
}

#[test]
fn a_configuration_past_a_limit_is_refused() {
    let site = Site::new();
    let many = MIB / 2 - 100;
    for (text, cause) in [
        (services(65, 1, 1), "limit of 64 services"),
        (services(1, 33, 1), "listen has 33 entries, and the limit for a service is 32"),
        (services(1, 1, 1025), "backend has 1025 entries, and the limit for a service is 1024"),
        (format!("backend = [{}]", "1,".repeat(many)), "the limit for a service is 1024"),
        (format!("backend = '{}'", "1,".repeat(many)), "the limit for a service is 1024"),
        (format!("backend = {}{}", "[".repeat(many), "]".repeat(many)), "limit of 80 levels"),
        (format!("a = {}1{}", "{a=".repeat(many / 2), "}".repeat(many / 2)), "limit of 80 levels"),
        (format!("{}a = 1", "a.".repeat(many)), "limit of 80 levels"),
        (format!("probe = '{}'", "a".repeat(many)), "is not valid"),
        (format!("probe-path = '/{}'", "a".repeat(8192)), "limit of 8 KiB"),
        (format!("ca = '{}.pem'", "a".repeat(many)), "limit of 4095 bytes"),
    ] {
        assert_refused(check_text(&site, "--config", &text), &["file:", cause]);
    }
}

#[test]
fn too_many_flags_are_refused() {
    let site = Site::new();
    let addresses = |count| repeated(count, |n| format!(" 127.0.0.1:{}", 7000 + n));
    let listen = addresses(32);
    let backend = addresses(1025);
    assert_refused(site.service("check", &format!("--listen{listen}")), &["--listen", "is 32"]);
    assert_refused(
        site.service("check", &format!("--backend{backend}")),
        &["--backend", "is 1024"],
    );
    assert_refused(site.hawser(&format!("check --node --backend{backend}")), &["is 1024"]);
    let backup = addresses(1024);
    assert_refused(site.service("check", &format!("--backup{backup}")), &["--backup", "is 1024"]);
}

#[test]
fn a_kubeconfig_with_two_thousand_contexts_is_accepted() {
    let site = Site::new();
    let [ca, cert, key] = [&site.pki.ca.pem(), &site.pki.client.cert_pem, &site.pki.client.key_pem]
        .map(|pem| BASE64_STANDARD.encode(format!("{pem:2000}")));
    let contexts =
        repeated(2000, |n| format!("- {{name: c{n}, context: {{cluster: c{n}, user: c{n}}}}}\n"));
    let clusters = repeated(2000, |n| {
        let ca = if n == 0 { format!("&ca {ca}") } else { "*ca".to_owned() };
        format!("- name: c{n}\n  cluster:\n    certificate-authority-data: {ca}\n")
    });
    let users = repeated(2000, |n| {
        format!(
            "- name: c{n}\n  user:\n    client-certificate-data: {cert}\n    client-key-data: {key}\n"
        )
    });
    let text = format!(
        "current-context: c1999\ncontexts:\n{contexts}clusters:\n{clusters}users:\n{users}"
    );
    assert!(text.len() > 10 * MIB);
    assert_accepted(check_text(&site, "--kubeconfig", &text));
}

#[test]
fn yaml_that_is_deep_or_multiplies_is_refused() {
    let site = Site::new();
    let laughs = repeated(12, |n| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9)));
    let merges = repeated(30, |n| format!("a{}: &a{0} {{<<: [*a{n}, *a{n}]}}\n", n + 1));
    let long = "x".repeat(MIB / 2);
    for (flags, key) in [("--kubeconfig", "users"), (FILE_FLAGS[1].0, "node-name")] {
        for (text, cause) in [
            (format!("a0: &a0 x\n{laughs}{key}: *a12"), "limit of 250000 values"),
            (format!("a0: &a0 {{k: v}}\n{merges}"), "limit of 250000 values"),
            (format!("a: &a {{name: {long}}}\n{key}: [{}]", "*a,".repeat(9000)), "16 MiB"),
            (format!("a: [{}]", "1,".repeat(300_000)), "limit of 250000 values"),
            (format!("a: {}", "[".repeat(MIB / 2)), "limit of 64 levels"),
            (format!("a:\n{}", "- ".repeat(MIB / 4)), "limit of 64 levels"),
        ] {
            assert_refused(check_text(&site, flags, &text), &["file", cause]);
        }
    }
}

#[test]
fn a_kubeconfig_of_the_greatest_size_fits_in_memory_whatever_it_holds() {
    let site = Site::new();
    for (opening, part) in [("a: [", "1,"), ("a: ", "{"), ("", "[a,"), ("a: 1", "\n#")] {
        let text = opening.to_owned() + &part.repeat((16 * MIB - 10) / part.len());
        assert_refused(check_text(&site, "--kubeconfig", &text), &["file"]);
    }
}

#[test]
fn a_nodes_drop_ins_are_limited_together() {
    for (count, text, cause) in [
        (257, "debug: true".to_owned(), "limit of 256 files"),
        (3, format!("#{}", "x".repeat(MIB - 1)), "2 MiB"),
        (200, "node-name+: [a, b]".to_owned(), "limit of 256 values"),
    ] {
        let site = Site::new();
        for n in 0..count {
            site.write(&format!("file.d/{n}.yaml"), &text);
        }
        assert_refused(check(&site, FILE_FLAGS[1].0, "file"), &["file.d/", cause]);
    }
}

#[test]
fn a_token_has_a_limit_and_a_ca_bundle_may_be_long() {
    let site = Site::new();
    let flags = FILE_FLAGS[6].0;
    assert_accepted(check_text(&site, flags, &"t".repeat(64 * 1024)));
    assert_refused(check_text(&site, flags, &"t".repeat(64 * 1024 + 1)), &["limit of 64 KiB"]);
    assert_accepted(check_text(&site, "--ca", &site.pki.ca.pem().repeat(5000)));
}

#[test]
fn credentials_are_read_however_they_were_saved() {
    let site = Site::new();
    let kubeconfig = Pki::kubeconfig_with_files(site.backend.address, "");
    let ca = site.pki.ca.pem();
    let client = &site.pki.client;
    let texts = [&kubeconfig, &ca, &client.cert_pem, &client.key_pem, "token\n"];
    for ((flags, _), text) in FILE_FLAGS[2..].iter().zip(texts) {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in [
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            format!("\n{}\n", text.replace('\n', " \n")).into_bytes(),
            text.trim_end().into(),
        ] {
            site.write("file", bytes);
            assert_accepted(check(&site, flags, "file"));
        }
    }
}

#[test]
fn a_state_file_past_a_limit_costs_one_warning() {
    let site = Site::new();
    let server = site.pki.apiserver();
    let servers = vec![site.backend.address; 1025];
    let long =
        serde_json::json!({"version": 1, "configured": [server.address], "servers": servers});
    for (text, cause) in [
        (long.to_string(), "limit of 1024 servers"),
        (" ".repeat(MIB + 1), "limit of 1 MiB"),
        (format!("{{\"version\": 1, \"servers\": {}", "[".repeat(MIB / 2)), "damaged"),
    ] {
        site.write("state/default-0.json", text);
        let hawser = site.start(&format!(
            "listen = '127.0.0.1:0'\nbackend = '{}'\ndiscover = true\nstate-dir = 'state'
             ca = 'ca.crt'\ncert = 'client.crt'\nkey = 'client.key'",
            server.address
        ));
        let warning =
            hawser.wait_for_event("a warning", WAIT_TIMEOUT, |event| event.is("state_file"));
        assert!(warning.text("reason").contains(cause), "{warning:?}");
        Session::open(hawser.address()).assert_works();
        hawser.stop();
    }
}
