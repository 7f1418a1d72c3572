//! The file in which discovered servers are remembered.

use std::fs;

use hawser_rig::{Driver, WAIT_TIMEOUT, hawser_binary, wait_for};
use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::site::Site;

const STATE_FILE: Fixture = Fixture { name: "state-file", varying: &[] };

#[test]
fn the_state_file_is_written_as_released() {
    let mut site = Site::new();
    let _hawser = site.start(Driver::Uring, hawser_binary());

    let name = wait_for("the state file", WAIT_TIMEOUT, || {
        let files = fs::read_dir(site.path("")).unwrap();
        let mut names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        names.find(|name| name.ends_with(".json"))
    });
    let contents: Value = serde_json::from_slice(&fs::read(site.path(&name)).unwrap()).unwrap();

    let name = name.replace(&site.address("api").port().to_string(), "<port>");
    STATE_FILE.check(&json!({"name": name, "contents": site.placeholders.mask(&contents)}));
}

#[test]
fn a_released_state_file_is_used() {
    for file in STATE_FILE.released() {
        let mut site = Site::new();
        let port = site.address("api").port().to_string();
        let name = file["name"].as_str().unwrap().replace("<port>", &port);
        let contents = site.placeholders.fill_json(&file["contents"]);
        fs::write(site.path(&name), format!("{contents:#}\n")).unwrap();

        // No apiserver gives a list, so only the file can name this one.
        let hawser = site.builder(Driver::Uring).spawn();

        hawser.wait_for_state(site.address("discovered"), "ready", WAIT_TIMEOUT);
        assert_eq!(site.backends(hawser_binary(), "source")["api <discovered>"], "remembered");
    }
}
