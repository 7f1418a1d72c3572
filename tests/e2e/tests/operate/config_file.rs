//! The configuration file.

use hawser_e2e::{Server, Session};
use hawser_rig::Driver;

use crate::common::command::{assert_says, run_to_exit};
use crate::common::log::listen_address;
use crate::common::work_dir::{WorkDir, service};

const ONE: &str = "[services.api]\nlisten = \"127.0.0.1:7000\"\nbackend = \"127.0.0.1:7001\"\n";

#[test]
fn each_service_leads_to_its_own_backends() {
    let dir = WorkDir::new();
    let a = Server::start();
    let b = Server::start();
    let hawser = dir.start(Driver::Uring, &(service("a", [&a]) + &service("b", [&b])));
    assert_eq!(Session::open(listen_address(&hawser, "a")).backend, a.address);
    assert_eq!(Session::open(listen_address(&hawser, "b")).backend, b.address);
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let dir = WorkDir::new();
    dir.configure(&format!("workers = 3\nfailover-after = \"9s\"\n{ONE}failover-after = \"3s\"\n"));
    let check = |variables: &[(&str, &str)], flags: &str| {
        let mut command = dir.command(&format!("check --config hawser.toml {flags}"));
        command.envs(variables.iter().copied());
        run_to_exit(command).success()
    };
    let variables = [("HAWSER_WORKERS", "4"), ("HAWSER_FAILOVER_AFTER", "4s")];
    assert_says(&check(&[], ""), &["workers = 3", "after = \"3s\""]);
    assert_says(&check(&variables, ""), &["workers = 4", "after = \"4s\""]);
    let flags = "--workers 5 --failover-after 5s";
    assert_says(&check(&variables, flags), &["workers = 5", "after = \"5s\""]);
}

#[test]
fn a_variable_turns_off_a_switch_of_the_file() {
    let dir = WorkDir::new();
    dir.configure(&format!("observe = true\n{ONE}"));
    let mut command = dir.command("check --config hawser.toml");
    command.env("HAWSER_OBSERVE", "false");
    assert_says(&run_to_exit(command).success(), &["observe = false"]);
}

#[test]
fn a_mistake_names_its_line_and_the_remedy() {
    let dir = WorkDir::new();
    for (line, remedy) in [
        ("bakend = \"127.0.0.1:7002\"", "did you mean backend?"),
        ("colour = \"2s\"", "--help` lists every key"),
        ("failover_after = \"2s\"", "did you mean failover-after?"),
        ("failover-after = 2", "with its unit"),
        ("workers = 2", "move it above"),
        ("discover = \"yes\"", "true or false"),
        ("probe = [\"tcp\"]", "remove the brackets"),
        ("probe = tcp", "correct the TOML"),
    ] {
        dir.configure(&format!("{ONE}{line}\n"));
        for command in ["check", "run"] {
            let output = dir.run(&format!("{command} --config hawser.toml")).failure(2);
            assert_says(&output, &["hawser.toml:4: ", remedy]);
        }
    }
}

#[test]
fn crlf_and_a_byte_order_mark_make_no_difference() {
    let dir = WorkDir::new();
    let as_on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    dir.configure(ONE);
    let plain = dir.run("check --config hawser.toml").success();
    dir.configure(&as_on_windows(ONE));
    assert_eq!(dir.run("check --config hawser.toml").success(), plain);
    dir.configure(&as_on_windows(&format!("{ONE}prob = \"tcp\"\n")));
    assert_says(&dir.run("check --config hawser.toml").failure(2), &["hawser.toml:4: "]);
}
