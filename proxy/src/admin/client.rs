//! Asks a running hawser.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hawser_health::text::{self, printable};
use serde::de::DeserializeOwned;

use super::place;
use super::protocol::Request;
use crate::failure::Failure;

/// Longer than an upgrade may take.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const ANSWER_BYTES_MAX: u64 = 32 << 20;

/// The place that was named, or else that of the only instance.
pub(crate) fn find(named: Option<PathBuf>) -> Result<PathBuf, Failure> {
    if let Some(place) = named {
        return Ok(place);
    }
    let mut places = place::in_use();
    // Any user can take a name, so other users' count only when there is none of our own.
    let is_ours =
        |place: &PathBuf| place::connect(place).and_then(place::peer).is_ok_and(place::is_owner);
    if places.len() > 1 && places.iter().any(is_ours) {
        places.retain(is_ours);
    }
    match &places[..] {
        [] => Err(Failure::runtime(
            "no hawser is running here with the default control socket; start one, or name its socket with --control".to_owned(),
        )),
        [only] => Ok(only.clone()),
        several => {
            let choices: Vec<_> =
                several.iter().map(|place| printable(&place.to_string_lossy())).collect();
            Err(Failure::usage(format!(
                "several instances are running; add --control with one of {}",
                choices.join(", ")
            )))
        }
    }
}

pub(crate) fn ask<T: DeserializeOwned>(place: &Path, request: &Request) -> Result<T, Failure> {
    let answer: Result<T, String> = exchange(place, request).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "run this as hawser's user or as root",
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                "it did not answer in time, so look at its log"
            }
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                "it may just have been upgraded or stopped, so try again"
            }
            _ => "check that it is running",
        };
        Failure::runtime(format!(
            "cannot talk to hawser at {}: {}; {remedy}",
            printable(&place.to_string_lossy()),
            text::plain(&error)
        ))
    })?;
    answer.map_err(Failure::runtime)
}

fn exchange<T: DeserializeOwned>(place: &Path, request: &Request) -> io::Result<T> {
    let mut stream = place::connect(place)?;
    stream.set_read_timeout(Some(ANSWER_LIMIT))?;
    // A refusal may come, and the socket close, before this is written.
    let _ = stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes());
    let mut line = String::new();
    if BufReader::new(stream.take(ANSWER_BYTES_MAX)).read_line(&mut line)? == 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "it hung up"));
    }
    Ok(serde_json::from_str(&line)?)
}
