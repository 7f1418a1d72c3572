//! Compares hawser's reading of awkward units with systemd's own parsers.
//!
//! Each unit names k3s's configuration file in its own way. The test asks systemd which path that
//! is, and writes a configuration there and nowhere else. hawser must then find it.

use std::fs;
use std::path::PathBuf;

use hawser_rig::{command, hawser_binary, run};

use crate::common::command::run_to_exit;
use crate::common::node::Node;
use crate::private_files::command_on;

const DEFAULT_CONFIG: &str = "/etc/rancher/k3s/config.yaml";
const UNITS: &str = "/etc/systemd/system";

/// Each follows `[Service]` in the unit. `RUN` stands for `ExecStart=/bin/k3s agent`, and `VAR` for
/// `K3S_CONFIG_FILE`.
const SERVICE_SECTIONS: &[&str] = &[
    r#"RUN -c "/etc/a b""#,
    r#"RUN -c /etc/a"b c"'d e'f"#,
    r#"RUN -c '/etc/a\x41\102\u00e9\s\\\'"'"#,
    r"RUN -c /etc/a\qb\x4",
    r"RUN -c /etc/a\ b",
    "RUN -c /etc/a#b # --config /etc/c",
    r"RUN --node-label \; -c /etc/a;b",
    "RUN -c /etc/100%%-%n-%N-%p-%P-%i-%I-%j-%J-%-%",
    "RUN -c %E%f%t%S%C%L%T%V%h/%u%U%g%G",
    "RUN -c /etc/%H-%l-%q-%v-%a-%m-%b",
    "RUN -c /etc/%o-%w-%W-%A-%B-%M",
    "RUN -c %Y/config%y%d",
    "ExecStart=-/bin/k3s agent -c /etc/a",
    "ExecStart=@/bin/k3s server agent -c /etc/a",
    "ExecStart=+:-k3s agent -c /etc/a",
    "ExecStart=!!\"/bin/k3s\" 'agent' --config=/etc/a",
    "  ExecStart \t=  /bin/k3s\tagent -c /etc/a  ",
    "RUN \\\n# -c /etc/a \\\n  ; -c /etc/b\n  -c /etc/c",
    "RUN -c \"/etc/a\\\n  b\"",
    "RUN \\\r\n -c /etc/a\r",
    "RUN \\\n\n-c /etc/a",
    "RUN -c /etc/a\\\\\nEnvironment=A=b",
    "RUN -c /etc/a \\",
    "# A comment does not continue. \\\nRUN -c /etc/a",
    "RUN -c /etc/a\nExecStart=\nRUN -c /etc/b",
    "Type=oneshot\nExecStart=/bin/true ; /bin/k3s agent -c /etc/a",
    "RUN\n[Install]\nEnvironment=VAR=/etc/a\n[X-Ours]\nExecStart=",
    "RUN\n[Unit]\nDescription=a\n[Service]\nEnvironment=VAR=/etc/a",
    "RUN\nenvironment=VAR=/etc/a",
    "RUN\nEnvironment=A=b \"VAR=/etc/a b\" C=d",
    "RUN\nEnvironment=VAR='/etc/a b'\\x41$A",
    "RUN\nEnvironment=VAR=/etc/a%%23b",
    "RUN\nEnvironment=VAR=/etc/a VAR=/etc/a%23b",
    "RUN\nEnvironment=A=%z 1=b VAR=/etc/a",
    "RUN\nEnvironment=VAR=/etc/a A=\\q VAR=/etc/b",
    "RUN\nEnvironment=VAR=/etc/a \"VAR=/etc/b",
    "RUN\nEnvironment=VAR=/etc/a\nEnvironment=\nEnvironment=A=b",
    "RUN\nEnvironmentFile=-/etc/%p.env",
    "RUN\nEnvironmentFile=/etc/a b.env",
    "RUN\nEnvironmentFile=\"/etc/a b.env\"",
    "RUN\nEnvironmentFile=etc/k3s-agent.env",
    "RUN\nEnvironmentFile=/etc/k3s-agent.env\nEnvironmentFile=",
];

/// Each set of drop-ins is written at once, and each drop-in names a configuration of its own.
const DROP_INS: &[&[&str]] = &[
    &["/etc/systemd/system/service.d/a.conf"],
    &["/run/systemd/system/k3s-.service.d/a.conf"],
    &["/etc/systemd/system/k3s.service.d/a.conf", "/etc/systemd/system/UNIT.d/.a.conf"],
    &["/etc/systemd/system/UNIT.d/10.conf", "/run/systemd/system/service.d/9.conf"],
    &["/etc/systemd/system/UNIT.d/a.conf", "/etc/systemd/system/k3s-.service.d/a.conf"],
    &["/run/systemd/system/UNIT.d/a.conf", "/etc/systemd/system/k3s-.service.d/a.conf"],
    &["/run/systemd/system/UNIT.d/a.conf", "/etc/systemd/system/service.d/a.conf"],
    &["/etc/systemd/system/UNIT.d/a.conf", "/run/systemd/system.control/UNIT.d/a.conf"],
    &[
        "/etc/systemd/system/k3s-agent@.service.d/a.conf",
        "/etc/systemd/system/k3s-.service.d/a.conf",
    ],
    &["/etc/systemd/system/k3s-@.service.d/a.conf", "/run/systemd/system/service.d/0.conf"],
];

/// None has a `$`, because the program that is asked about them expands variables too.
const ENVIRONMENT_FILES: &[&str] = &[
    "  VAR \t=  /etc/a b  \t\n",
    "VAR=/etc/a # b",
    "VAR=/etc/a'b'\"c\"",
    "VAR='/etc/a '  \"b \" c",
    "VAR=\"/etc/a\\\"\\q\\`\"",
    "VAR='/etc/a\\'",
    "VAR=/etc/a\\q\\ \n",
    "VAR=/etc/a\\\n  b\n",
    "VAR=/etc/a\\\n#b\n",
    "VAR=\"/etc/a\\\nb\"",
    "VAR=/etc/a%n%%",
    "VAR=/etc/a\nA='\nVAR=/etc/b\n'",
    "VAR=/etc/a\nA=it's\nVAR=/etc/b\n",
    "VAR=/etc/a\nexport VAR=/etc/b\n;VAR=/etc/c\n #VAR=/etc/d\nVAR\n",
    "VAR='/etc/open",
];

fn expand(text: &str) -> String {
    text.replace("RUN", "ExecStart=/bin/k3s agent").replace("VAR", "K3S_CONFIG_FILE")
}

fn node_with(unit: &str) -> Node {
    let node = Node::new("k3s");
    fs::remove_dir_all(node.path(UNITS)).unwrap();
    node.write(&format!("{UNITS}/multi-user.target.wants/{unit}"), "");
    node.write("/etc/machine-id", "0123456789abcdef0123456789abcdef\n");
    node.write("/etc/os-release", "ID=ours\nVERSION_ID=\"1.2\"\nBUILD_ID='a b'\n");
    node.write("/etc/k3s-agent.env", &expand("VAR=/etc/from-a-file"));
    node.write("/etc/a b.env", &expand("VAR=/etc/from-another-file"));
    node
}

/// Reads the configuration's path from the dump that `verify` prints at debug level. Its exit status
/// does not matter, because the unit's program does not exist.
fn config_by_systemd(node: &Node, unit: &str) -> String {
    let mut analyze = command_on(node, "systemd-analyze");
    analyze.env("SYSTEMD_LOG_LEVEL", "debug").env_remove("TMPDIR");
    analyze.args(["verify", "--man=no", "--recursive-errors=no", unit]);
    let dump = run_to_exit(analyze);
    let last = |label: &str| {
        dump.stdout.lines().rev().find_map(|line| line.trim_start().strip_prefix(label))
    };
    let command_line = last("Command Line: ").unwrap_or_else(|| panic!("{dump:?}"));
    if let Some(file) = last("EnvironmentFile: ") {
        return config_in_environment_file(node, file.trim_start_matches('-'));
    }
    if let Some(path) = last("Environment: K3S_CONFIG_FILE=") {
        return path.to_owned();
    }
    let command_line = command_line.replace("--config=", "-c ");
    let mut words = shlex::Shlex::new(&command_line).skip_while(|word| word != "-c");
    words.nth(1).unwrap_or_else(|| DEFAULT_CONFIG.to_owned())
}

/// systemd reads an `EnvironmentFile=` only as it starts the command. Its generator for
/// `environment.d` uses the same parser, and prints the result in a shell's syntax.
fn config_in_environment_file(node: &Node, file: &str) -> String {
    let contents = fs::read_to_string(node.path(file)).unwrap();
    node.write("/etc/environment.d/a.conf", &contents);
    let analyze = PathBuf::from(run(command("sh").args(["-c", "command -v systemd-analyze"])));
    let generator = "lib/systemd/user-environment-generators/30-systemd-environment-d-generator";
    let printed = run(&mut command_on(node, analyze.ancestors().nth(2).unwrap().join(generator)));
    let value = printed.lines().find_map(|line| line.strip_prefix("K3S_CONFIG_FILE="));
    shlex::split(value.unwrap()).unwrap().concat()
}

#[track_caller]
fn assert_hawser_reads(node: &Node, config: &str, case: &str) {
    node.write(config, "server: https://found.test");
    let printed = run(command_on(node, hawser_binary()).args(["check", "--node"]));
    assert!(printed.contains("found.test"), "{case:?}: systemd reads {config:?}\n{printed}");
    fs::remove_file(node.path(config)).unwrap();
}

#[test]
#[ignore = "needs root, ip, nft and systemd-analyze"]
fn directives_mean_what_systemd_makes_of_them() {
    let unit = "k3s-agent.service";
    let node = node_with(unit);
    for section in SERVICE_SECTIONS {
        node.write(&format!("{UNITS}/{unit}"), &format!("[Service]\n{}\n", expand(section)));
        assert_hawser_reads(&node, &config_by_systemd(&node, unit), section);
    }
}

#[test]
#[ignore = "needs root, ip, nft and systemd-analyze"]
fn drop_ins_and_templates_apply_as_in_systemd() {
    for (unit, file) in [
        ("k3s-agent.service", "k3s-agent.service"),
        (r"k3s-agent@a-b\x2dc.service", "k3s-agent@.service"),
    ] {
        let node = node_with(unit);
        node.write(&format!("{UNITS}/{file}"), &expand("[Service]\nRUN -c /etc/%i/%I%f-%j"));
        for paths in DROP_INS {
            let paths: Vec<_> = paths.iter().map(|path| path.replace("UNIT", unit)).collect();
            for (index, path) in paths.iter().enumerate() {
                node.write(path, &expand(&format!("[Service]\nEnvironment=VAR=/etc/{index}")));
            }
            assert_hawser_reads(&node, &config_by_systemd(&node, unit), &paths.join(" "));
            for path in paths {
                fs::remove_file(node.path(&path)).unwrap();
            }
        }
    }
}

#[test]
#[ignore = "needs root, ip, nft and systemd-analyze"]
fn environment_files_mean_what_systemd_makes_of_them() {
    let node = node_with("k3s-agent.service");
    let unit = expand("[Service]\nRUN\nEnvironmentFile=/etc/ours");
    node.write(&format!("{UNITS}/k3s-agent.service"), &unit);
    for contents in ENVIRONMENT_FILES {
        node.write("/etc/ours", &expand(contents));
        assert_hawser_reads(&node, &config_in_environment_file(&node, "/etc/ours"), contents);
    }
}
