//! Completions and manual pages.

use std::fs;

use hawser_rig::{command, run};

use crate::common::command::assert_says;
use crate::common::work_dir::WorkDir;

#[test]
fn bash_completes_commands_flags_and_values() {
    let dir = WorkDir::new();
    fs::write(dir.path("script"), dir.run("completions bash").success()).unwrap();
    let complete = |line: &str| {
        let script = r#". "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _hawser hawser "${@: -1}" "${@: -2:1}"; echo -n "${COMPREPLY[*]}""#;
        run(command("bash").args(["-c", script]).arg(dir.path("script")).args(line.split(' ')))
    };
    assert_eq!(complete("hawser upg"), "upgrade");
    assert_eq!(complete("hawser run --fail"), "--failover-after");
    assert_eq!(complete("hawser run --io ur"), "uring");
}

#[test]
fn no_shell_is_offered_a_hidden_flag() {
    let dir = WorkDir::new();
    for shell in ["bash", "fish", "zsh"] {
        let script = dir.run(&format!("completions {shell}")).success();
        assert_says(&script, &["failover-after"]);
        assert!(!script.contains("test-pipes"), "{shell}");
    }
    assert_says(&dir.run("completions csh").failure(2), &["csh", "choose one of bash"]);
}

#[test]
fn each_command_has_a_manual_page() {
    let dir = WorkDir::new();
    dir.run("man man/man1").success();
    let page = |name: &str| {
        fs::read_to_string(dir.path(&format!("man/man1/{name}.1"))).unwrap().replace("\\-", "-")
    };
    assert_says(&page("hawser"), &["hawser-run(1)", "hawser-upgrade(1)"]);
    assert_says(&page("hawser-upgrade"), &["--binary"]);
    assert_says(&page("hawser-run"), &["--failover-after", "HAWSER_FAILOVER_AFTER"]);
    assert!(!page("hawser-run").contains("test-pipes"));
    assert_says(&dir.run("man man/man1/hawser.1").failure(1), &["cannot write the manual to"]);
}
