//! Endless requests to the control socket and the metrics port.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use hawser_rig::WAIT_TIMEOUT;

use crate::{MIB, Site, assert_accepted};

/// Sends `opening` and then far more than the memory cap, and returns the answer.
fn answer_to_flood(mut stream: impl Read + Write, opening: &str) -> String {
    let part = vec![b'a'; MIB];
    stream.write_all(opening.as_bytes()).unwrap();
    let refusal = (0..1024).try_for_each(|_| stream.write_all(&part)).expect_err("all was taken");
    assert_ne!(refusal.kind(), ErrorKind::WouldBlock, "the client was held");
    let mut answer = Vec::new();
    let _reset = stream.read_to_end(&mut answer);
    String::from_utf8(answer).unwrap()
}

#[test]
fn an_endless_request_is_answered_and_cut_off() {
    let site = Site::new();
    let hawser = site.start(&format!(
        "listen = '127.0.0.1:0'\nbackend = '{}'\nmetrics = '127.0.0.1:0'",
        site.backend.address
    ));
    let metrics = hawser.wait_for_event("metrics", WAIT_TIMEOUT, |event| event.is("metrics"));
    for (opening, status) in [
        ("GET /", "431"),
        ("GET /metrics HTTP/1.1\r\nA: ", "431"),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", "405"),
    ] {
        let stream = TcpStream::connect(metrics.text("address")).unwrap();
        stream.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let answer = answer_to_flood(stream, opening);
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{opening}: {answer}");
    }
    let stream = UnixStream::connect(site.path("control")).unwrap();
    stream.set_write_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let answer = answer_to_flood(stream, "{\"command\":\"");
    assert!(answer.contains("limit of 8 KiB"), "{answer}");
    assert_accepted(site.hawser("status --control control"));
}
