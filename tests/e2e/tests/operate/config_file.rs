//! The configuration file.

use hawser_e2e::{Server, Session};
use hawser_rig::Driver;

use crate::common::work_dir::{Site, assert_says, finish, port_of, service};

const ONE: &str = "[services.api]\nlisten = \"127.0.0.1:7000\"\nbackend = \"127.0.0.1:7001\"\n";

#[test]
fn each_service_leads_to_its_own_backends() {
    let (site, a, b) = (Site::new(), Server::start(), Server::start());
    let hawser = site.start(Driver::Uring, &(service("a", [&a]) + &service("b", [&b])));
    assert_eq!(Session::open(port_of(&hawser, "a")).backend, a.address);
    assert_eq!(Session::open(port_of(&hawser, "b")).backend, b.address);
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let site = Site::new();
    site.configure(&format!(
        "workers = 3\nfailover-after = \"9s\"\n{ONE}failover-after = \"3s\"\n"
    ));
    let check = |variables: &[(&str, &str)], flags: &str| {
        let mut command = site.command(&format!("check --config hawser.toml {flags}"));
        command.envs(variables.iter().copied());
        finish(command).success()
    };
    let variables = [("HAWSER_WORKERS", "4"), ("HAWSER_FAILOVER_AFTER", "4s")];
    assert_says(&check(&[], ""), &["workers = 3", "after = \"3s\""]);
    assert_says(&check(&variables, ""), &["workers = 4", "after = \"4s\""]);
    let flags = "--workers 5 --failover-after 5s";
    assert_says(&check(&variables, flags), &["workers = 5", "after = \"5s\""]);
}

#[test]
fn a_variable_turns_off_a_switch_of_the_file() {
    let site = Site::new();
    site.configure(&format!("observe = true\n{ONE}"));
    let mut command = site.command("check --config hawser.toml");
    command.env("HAWSER_OBSERVE", "false");
    assert_says(&finish(command).success(), &["observe = false"]);
}

#[test]
fn a_mistake_names_its_line_and_the_remedy() {
    let site = Site::new();
    for (line, remedy) in [
        ("bakend = \"127.0.0.1:7002\"", "did you mean backend?"),
        ("failover_after = \"2s\"", "did you mean failover-after?"),
        ("failover-after = 2", "with its unit"),
        ("workers = 2", "move it above"),
        ("discover = \"yes\"", "true or false"),
        ("probe = [\"tcp\"]", "remove the brackets"),
        ("probe = tcp", "correct the TOML"),
    ] {
        site.configure(&format!("{ONE}{line}\n"));
        for command in ["check", "run"] {
            let said = site.run(&format!("{command} --config hawser.toml")).failure(2);
            assert_says(&said, &["hawser.toml:4: ", remedy]);
        }
    }
}

#[test]
fn crlf_and_a_byte_order_mark_make_no_difference() {
    let site = Site::new();
    let as_on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    site.configure(ONE);
    let plain = site.run("check --config hawser.toml").success();
    site.configure(&as_on_windows(ONE));
    assert_eq!(site.run("check --config hawser.toml").success(), plain);
    site.configure(&as_on_windows(&format!("{ONE}prob = \"tcp\"\n")));
    assert_says(&site.run("check --config hawser.toml").failure(2), &["hawser.toml:4: "]);
}
