//! Tests that flags and keys agree, and of the order in which sources override each other.

use std::collections::BTreeSet;
use std::path::Path;

use clap::{Arg, Args, Command, FromArgMatches};

use super::file::ConfigFile;
use super::flags::{RunFlags, SERVICE_HEADING};
use super::overrides::Overrides;
use super::{Config, keys};
use crate::failure::Failure;

/// Every setting must accept one of these or of its own choices. Add one for a new kind of value.
const SAMPLE_VALUES: [&str; 18] = [
    "",
    "0",
    "1",
    "2000",
    "true",
    "10ms",
    "2s",
    "/readyz",
    "@name",
    "abcdef.0123456789abcdef",
    "off",
    "127.0.0.2,::1",
    "0.0.0.0",
    "localhost:0",
    "127.0.0.1:1",
    "example.test:1",
    "example.test:1=2",
    "127.0.0.1:1,127.0.0.1:2",
];

/// The flags of `run`, without their variables, which the test's environment might set.
fn command() -> Command {
    RunFlags::augment_args(Command::new("run").no_binary_name(true))
        .mut_args(|arg| arg.env(None::<&str>))
}

fn flags_that_need_a_key() -> Vec<Arg> {
    let needs_key = |arg: &&Arg| !arg.is_hide_set() && arg.get_long() != Some("config");
    command().get_arguments().filter(needs_key).cloned().collect()
}

fn parse_flags(arguments: &[&str]) -> Option<Overrides> {
    let matches = command().try_get_matches_from(arguments).ok()?;
    Some(Overrides::from_command_line(RunFlags::from_arg_matches(&matches).unwrap(), &matches))
}

fn load(arguments: &[&str], text: &str) -> Result<Config, String> {
    ConfigFile::parse(Path::new("/etc/hawser.toml"), text)
        .and_then(|file| Config::from_file(&file, &parse_flags(arguments).unwrap()))
        .map_err(|error| Failure::from(error).to_string())
}

/// Returns whether the value is accepted.
#[track_caller]
fn assert_same_result(argument: &str, line: &str) -> bool {
    let from_flag = parse_flags(&[argument]);
    let file = ConfigFile::parse(Path::new("hawser.toml"), line).ok();
    let from_key = file.map(|file| Overrides::default().or(&file.top_level));
    assert_eq!(format!("{from_flag:?}"), format!("{from_key:?}"), "{argument} and {line}");
    from_flag.is_some()
}

#[test]
fn every_flag_has_a_key_and_every_key_a_flag() {
    let flags = flags_that_need_a_key();
    let of_flags: BTreeSet<_> = flags
        .iter()
        .map(|flag| (flag.get_long().unwrap(), flag.get_help_heading() == Some(SERVICE_HEADING)))
        .collect();
    let of_keys: BTreeSet<_> =
        keys::all().map(|key| (key.name, key.belongs_to_service())).collect();
    let unmatched: Vec<_> = of_flags.symmetric_difference(&of_keys).collect();
    assert!(unmatched.is_empty(), "flags.rs and keys.rs disagree on {unmatched:?}");
}

#[test]
fn a_key_accepts_the_same_values_as_its_flag() {
    for flag in flags_that_need_a_key() {
        let name = flag.get_long().unwrap();
        if !flag.get_action().takes_values() {
            assert!(assert_same_result(&format!("--{name}"), &format!("{name} = true")));
            continue;
        }
        let choices = flag.get_possible_values();
        let choices = choices.iter().flat_map(|choice| choice.get_name_and_aliases());
        let mut accepts_any = false;
        for value in choices.chain(SAMPLE_VALUES) {
            accepts_any |=
                assert_same_result(&format!("--{name}={value}"), &format!("{name} = '{value}'"));
        }
        assert!(accepts_any, "--{name} accepts none of SAMPLE_VALUES");
    }
}

#[test]
fn a_flag_overrides_a_table_which_overrides_the_top_of_the_file() {
    let text = "backend = 'top:1'\n[services.a]\nlisten = '127.0.0.1:1'\n\
                [services.b]\nlisten = '127.0.0.1:2'\nbackend = 'table:1'";
    let backends = |arguments| -> Vec<_> {
        let services = load(arguments, text).unwrap().services;
        services
            .iter()
            .flat_map(|service| &service.health.backends)
            .map(ToString::to_string)
            .collect()
    };
    assert_eq!(backends(&[]), ["top:1", "table:1"]);
    assert_eq!(backends(&["--backend=flag:1"]), ["flag:1", "flag:1"]);
}

#[test]
fn false_and_an_empty_list_override_the_top_of_the_file() {
    let text = "backend = 'a:1'\nshare-port = true\n[services.a]\nlisten = '127.0.0.1:1'\n";
    let is_shared = |text: &str| load(&[], text).unwrap().services[0].sharing.is_shared();
    assert!(is_shared(text));
    assert!(!is_shared(&format!("{text}share-port = false")));
    let error = load(&[], &format!("{text}backend = []")).unwrap_err();
    assert!(error.starts_with("/etc/hawser.toml:3: in service a, there is no server"), "{error}");
}

#[test]
fn a_kubernetes_service_on_loopback_gets_at_most_two_of_many_cores() {
    let workers_on_64_cores = |listen: &str, probe: &str| {
        let text = format!("listen = {listen}\nbackend = 'a:1'\nprobe = '{probe}'\nca = 'ca'");
        let mut config = load(&[], &text).unwrap();
        config.workers = 64;
        config.limit_default_workers(&Default::default());
        config.workers
    };
    assert_eq!(workers_on_64_cores("'localhost:6443'", "apiserver"), 2);
    assert_eq!(workers_on_64_cores("'127.0.0.1:2379'", "etcd"), 2);
    assert_eq!(workers_on_64_cores("['127.0.0.1:6443', '10.0.0.1:6443']", "apiserver"), 64);
    assert_eq!(workers_on_64_cores("'127.0.0.1:443'", "https"), 64);
    assert_eq!(load(&["--workers=8"], "node = true").unwrap().workers, 8);
}

#[test]
fn a_relative_path_starts_at_the_files_directory() {
    let config = load(&[], "node = true\nstate-dir = 'state'\ncontrol = '@name'").unwrap();
    assert_eq!(config.state_dir, Some("/etc/state".into()));
    assert_eq!(config.control, Some("@name".into()));
}

#[test]
fn nesting_past_the_toml_crates_limit_is_reported_as_such() {
    let array = |levels| format!("a = {}{}", "[".repeat(levels), "]".repeat(levels));
    for text in [array(81), format!("{}a = 1", "a.".repeat(81))] {
        assert!(load(&[], &text).unwrap_err().contains("limit of 80 levels"));
    }
    assert!(load(&[], &array(80)).unwrap_err().contains("there is no key"));
}
