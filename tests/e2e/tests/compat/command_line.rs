//! Commands, flags, variables, configuration keys and exit codes.

use std::fs;
use std::process::Command;

use hawser_e2e::{Pki, RefusingPort, Server, proxy};
use hawser_rig::{Driver, command, hawser_binary, run};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::Fixture;
use crate::placeholders::Placeholders;

const COMMANDS: Fixture = Fixture { name: "commands", varying: &[] };
const SETTINGS: Fixture = Fixture { name: "settings", varying: &[] };
const EXIT_CODES: Fixture = Fixture { name: "exit-codes", varying: &[] };

/// The defaults of these depend on the host.
const PROCESS: &str = "workers=3 max-connections=100";
const SERVICE: &str = "listen=127.0.0.1:7000 backend=127.0.0.1:7001";
const NODE: &str = "data-dir=<dir>/data node-config=<dir>/config.yaml";
/// These cannot stand in a service's table.
const PROCESS_KEYS: [&str; 8] = [
    "workers",
    "io",
    "max-connections",
    "state-dir",
    "control",
    "metrics",
    "observe",
    "log-format",
];

/// Between them, these give every setting and each of its values. `true` stands for a switch.
/// They are only given to `check`, which opens no socket.
const SERVICE_SETTINGS: [&str; 13] = [
    "",
    "listen=localhost:7000,127.0.0.2:7000 backend=example.test:7001,[::1]:7002",
    "probe=none balance=affinity io=auto log-format=text",
    "probe=tcp when-none-ready=try failover-after=200ms io=uring log-format=json",
    "probe=websocket when-none-ready=refuse failover-after=2s io=epoll",
    "probe=http probe-path=/healthz share-port=true egress-proxy=true",
    "probe=https ca=<dir>/ca.crt metrics=127.0.0.1:7003 observe=true",
    "kubeconfig=<dir>/kubeconfig discover=true state-dir=<dir>/state",
    "probe=apiserver kubeconfig=<dir>/kubeconfig balance=least-connections",
    "probe=supervisor ca=<dir>/ca.crt token-file=<dir>/token",
    "probe=etcd ca=<dir>/ca.crt cert=<dir>/client.crt key=<dir>/client.key",
    "control=<dir>/control",
    "control=@name",
];
const NODE_SETTINGS: [&str; 4] = [
    "node=rke2 role=agent",
    "node=k3s role=server",
    "node=auto role=agent",
    "node=true role=agent",
];

#[test]
fn commands_keep_their_flags_variables_and_values() {
    let help = run(command(hawser_binary()).arg("--help"));
    let mut commands = json!({"hawser": arguments_in(&help)});
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for line in list.take_while(|line| !line.is_empty()) {
        // A description that wraps is indented further.
        let name = line[2..].split(' ').next().unwrap();
        if !name.is_empty() && name != "help" {
            commands[name] = arguments_in(&run(command(hawser_binary()).args([name, "--help"])));
        }
    }

    COMMANDS.check(&commands);
}

/// Returns each flag and positional argument in a page of help, with what the page says of it.
fn arguments_in(help: &str) -> Value {
    let mut entries: Vec<String> = Vec::new();
    for line in help.lines() {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        if matches!(indent, 2 | 6) && text.starts_with(['-', '<']) {
            entries.push(text.to_owned());
        } else if let Some(entry) = entries.last_mut() {
            entry.push_str(&format!("\n{text}"));
        }
    }
    let mut arguments = json!({});
    let mut positionals = 0;
    for entry in entries {
        let usage = entry.lines().next().unwrap().split("  ").next().unwrap();
        let words: Vec<_> = usage.split([' ', ',']).collect();
        let name = match words.iter().find(|word| word.starts_with("--")) {
            Some(flag) => (*flag).to_owned(),
            None => {
                positionals += 1;
                format!("argument {positionals}")
            }
        };
        arguments[name] = describe_argument(usage, &entry);
    }
    arguments
}

fn describe_argument(usage: &str, entry: &str) -> Value {
    let takes = match usage.chars().last() {
        Some('>') => "one value",
        Some(']') => "an optional value",
        Some('.') => "several values",
        _ => "no value",
    };
    let mut argument = json!({"takes": takes});
    if let Some((short, _)) = usage.split_once(", ") {
        argument["short"] = short.into();
    }
    let unwrapped = entry.replace('\n', " ");
    let bracketed = |label: &str| unwrapped.split_once(label)?.1.split([']', '=']).next();
    if let Some(variable) = bracketed("[env: ") {
        argument["variable"] = variable.into();
    }
    if let Some(values) = bracketed("[possible values: ") {
        argument["values"] = values.split(", ").collect();
    } else if entry.contains("Possible values:") {
        let items = entry.lines().filter_map(|line| line.strip_prefix("- "));
        argument["values"] = items.filter_map(|item| item.split(':').next()).collect();
    }
    argument
}

#[test]
fn each_setting_means_the_same_as_a_flag_a_variable_and_a_key() {
    let files = Files::new();
    let mut outputs = json!({});
    for (base, cases) in [(SERVICE, &SERVICE_SETTINGS[..]), (NODE, &NODE_SETTINGS[..])] {
        for case in cases {
            let mut settings: Vec<(String, String)> = Vec::new();
            for word in [PROCESS, base, case].join(" ").split_whitespace() {
                let (key, value) = word.split_once('=').unwrap();
                settings.retain(|(earlier, _)| earlier != key);
                settings.push((key.to_owned(), files.placeholders.fill(value)));
            }
            let output = run(&mut files.check_with_flags(&settings));
            assert_eq!(run(&mut files.check_with_variables(&settings)), output, "{case}");
            assert_eq!(run(&mut files.check_with_file(&toml(&settings))), output, "{case}");
            if base == SERVICE {
                let (process, service): (Vec<_>, Vec<_>) =
                    settings.into_iter().partition(|(key, _)| PROCESS_KEYS.contains(&key.as_str()));
                let file = format!("{}[services.default]\n{}", toml(&process), toml(&service));
                assert_eq!(run(&mut files.check_with_file(&file)), output, "{case}");
            }

            let lines = output.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
            let name = if case.is_empty() { "defaults" } else { case };
            outputs[name] = files.placeholders.mask(&lines.collect());
        }
    }

    SETTINGS.check(&outputs);
}

#[test]
fn exit_codes_are_as_released() {
    let (server, refusing) = (Server::start(), RefusingPort::on_loopback());
    let mut files = Files::new();
    files.placeholders.add("server", server.address);
    files.placeholders.add("refusing", refusing.address);

    let mut codes = json!({});
    for line in [
        "--help",
        "--version",
        "completions bash",
        "man <dir>/man",
        "check --listen 127.0.0.1:0 --backend <server>",
        "doctor --listen 127.0.0.1:0 --backend <refusing>",
        "run --listen <server> --backend <refusing>",
        "status --control <dir>/missing",
        "man <dir>/token",
        "",
        "no-such-command",
        "drain",
        "run --no-such-flag",
        "run --backend <server>",
        "run --listen 127.0.0.1:0 --backend <server> --workers 0",
        "run --listen 127.0.0.1:0 --backend <server> --kubeconfig <dir>/missing",
        "run --config <dir>/missing",
        "check --config <dir>/ca.crt",
    ] {
        let mut hawser = command(hawser_binary());
        hawser.args(files.placeholders.fill(line).split_whitespace());
        codes[format!("hawser {line}").trim_end()] = hawser.output().unwrap().status.code().into();
    }
    codes["SIGTERM"] = proxy(Driver::Uring, [&server], "").start().stop().code().into();

    EXIT_CODES.check(&codes);
}

/// A directory with the files that the settings name.
struct Files {
    directory: TempDir,
    placeholders: Placeholders,
}

impl Files {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        Pki::default().write_files(directory.path());
        let kubeconfig = Pki::kubeconfig_with_files(([127, 0, 0, 1], 7001).into(), "");
        fs::write(directory.path().join("kubeconfig"), kubeconfig).unwrap();
        fs::write(directory.path().join("token"), "token\n").unwrap();
        fs::write(directory.path().join("config.yaml"), "server: https://127.0.0.2:9345").unwrap();
        let mut placeholders = Placeholders::default();
        placeholders.add("dir", directory.path().display());
        Self { directory, placeholders }
    }

    fn check(&self) -> Command {
        let mut check = command(hawser_binary());
        check.arg("check").env("HTTPS_PROXY", "http://127.0.0.1:7004");
        check
    }

    fn check_with_flags(&self, settings: &[(String, String)]) -> Command {
        let mut check = self.check();
        for (key, value) in settings {
            check.arg(format!("--{key}"));
            if value != "true" {
                check.args(value.split(','));
            }
        }
        check
    }

    fn check_with_variables(&self, settings: &[(String, String)]) -> Command {
        let mut check = self.check();
        for (key, value) in settings {
            check.env(format!("HAWSER_{}", key.to_uppercase().replace('-', "_")), value);
        }
        check
    }

    fn check_with_file(&self, toml: &str) -> Command {
        let file = self.directory.path().join("hawser.toml");
        fs::write(&file, toml).unwrap();
        let mut check = self.check();
        check.env("HAWSER_CONFIG", file);
        check
    }
}

fn toml(settings: &[(String, String)]) -> String {
    let mut toml = String::new();
    for (key, value) in settings {
        // Lists, numbers, booleans and strings are written alike in JSON and in TOML.
        let value: Value = if value.contains(',') {
            value.split(',').collect()
        } else {
            value.parse().unwrap_or_else(|_| json!(value))
        };
        toml.push_str(&format!("{key} = {value}\n"));
    }
    toml
}
