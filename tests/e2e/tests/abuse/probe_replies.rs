//! Backends that answer probes with anything at all, beside a service whose backends are sound.

use std::sync::Arc;
use std::time::Instant;

use hawser_e2e::{Ending, HawserExt, Server, Session, server_at};
use hawser_rig::{Ca, PATIENCE, Validity, wait_until};
use rustls::ServerConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::raw_backend::{
    CONTINUATION, DATA, END_HEADERS, END_STREAM, HEADERS, PING, Rogue, SETTINGS, Script, frame,
};
use crate::{MIB, Site, assert_accepted};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const PROBES_IN_FLIGHT_MAX: usize = 12;

/// A rogue, and what the reason for its state must say. With nothing, it passes its probes.
type Case = (Rogue, Option<&'static str>);

fn plain(script: Script, reason: impl Into<Option<&'static str>>) -> Case {
    (Rogue::start(None, script), reason.into())
}

fn assert_harmless(site: &Site, settings: &str, cases: &[Case]) {
    let mut servers = [Server::start(), Server::start()];
    let [a, b] = servers.each_ref().map(|server| server.address);
    let sound =
        format!("[services.sound]\nlisten = '127.0.0.1:0'\nbackend = '{a},{b}'\nprobe = 'http'\n");
    let hawser = site.start(&sound);
    hawser.wait_until_ready(&servers);
    let chatter = Session::open(hawser.address()).chatter();
    // Each sound backend may yet keep a connection for each of its two tests.
    let descriptors = hawser.descriptors() + 4;

    let reload = |config: &str| {
        site.write("hawser.toml", config);
        assert_accepted(site.hawser("reload --control control"));
    };
    let rogues: Vec<_> = cases.iter().map(|(rogue, _)| rogue.address.to_string()).collect();
    reload(&format!(
        "{sound}[services.rogues]\nlisten = '127.0.0.1:0'\nbackend = {rogues:?}\n{settings}"
    ));
    for (number, (rogue, reason)) in cases.iter().enumerate() {
        hawser.wait_for_event(&format!("rogue {number} to be {reason:?}"), PATIENCE, |event| {
            let is_ready = event.text("state") == "ready";
            event.is_about("state", rogue.address)
                && reason.map_or(is_ready, |reason| !is_ready && event.line.contains(reason))
        });
    }
    // One that never finishes its answer is hung up on.
    wait_until("each rogue to be left and asked again", 2 * PATIENCE, || {
        assert!(hawser.descriptors() <= descriptors + cases.len() * PROBES_IN_FLIGHT_MAX);
        cases.iter().all(|(rogue, _)| rogue.ended() > 0 && rogue.opened() > 1)
    });

    let mut session = chatter.stop().expect("the sound service is not disturbed");
    server_at(&mut servers, session.backend).freeze();
    assert_eq!(session.ending_within(PATIENCE), Some(Ending::Reset), "nor is its failover");
    server_at(&mut servers, session.backend).thaw();
    reload(&sound);
    hawser.wait_for_descriptors(descriptors);
    hawser.stop_cleanly();
    assert!(
        hawser.events().iter().all(|event| event.line.len() < 2000 && event.fields.is_object())
    );
}

#[test]
fn http() {
    let cases = [
        plain(|peer| peer.flood(b"\x00\xFF\x1B[2J\n"), ""),
        plain(|peer| peer.answer("HTTP/1.1 200 OK\r\nA: ")?.flood("a"), "limit of 32 KiB"),
        plain(|peer| peer.answer("HTTP/1.1 200 OK\r\n")?.flood("A: a\r\n"), "100 fields"),
        plain(|peer| peer.answer("")?.flood("HTTP/1.1 100 Continue\r\n\r\n"), ""),
        plain(|peer| peer.answer("")?.drip("HTTP/1.1 200 OK\r\nA: "), ""),
        plain(|peer| peer.answer("HTTP/1.1 200 OK\r\n\r\n")?.drip(""), ""),
        plain(|peer| peer.answer(format!("{CHUNKED}1;"))?.flood("a"), ""),
        plain(|peer| peer.answer(format!("{CHUNKED}0\r\n"))?.flood("A: a\r\n"), ""),
        plain(|peer| peer.answer("HTTP/1.1 500 No\r\n\r\n")?.flood("[-]a\n"), "500"),
        plain(|peer| peer.answer("HTTP/1.1 200 OK\r\n\r\n")?.flood("a"), None),
        plain(|peer| peer.answer(format!("{CHUNKED}FFFFFFFFFF\r\n"))?.flood("a"), None),
    ];
    assert_harmless(&Site::new(), "probe = 'http'", &cases);
}

#[test]
fn websocket() {
    let cases = [
        plain(|peer| peer.answer("HTTP/1.1 101 OK\r\n\r\n")?.flood("a"), "not a websocket's"),
        // A frame of a terabyte, a message without end, and one of empty parts.
        plain(|peer| peer.websocket()?.flood(b"\x82\x7F\0\0\x01\0\0\0\0\0"), "limit of 256 KiB"),
        plain(|peer| peer.websocket()?.send(b"\x02\0").and(peer.flood(b"\0\x04abcd")), ""),
        plain(|peer| peer.websocket()?.send(b"\x02\0").and(peer.flood(b"\0\0")), ""),
        // Messages, pings whose pongs are never read, and pongs.
        plain(|peer| peer.websocket()?.flood(b"\x82\0"), ""),
        plain(|peer| peer.websocket()?.flood(b"\x89\x04ping"), ""),
        plain(|peer| peer.websocket()?.flood(b"\x8A\0"), None),
        plain(|peer| peer.websocket()?.drip(b"\x82\x7E\xFF\xFF"), ""),
    ];
    assert_harmless(&Site::new(), "probe = 'websocket'", &cases);
}

#[test]
fn a_flood_that_is_cheap_to_read_is_still_read_slowly() {
    let rogue = Rogue::start(None, |peer| {
        let message_and_pong = [&b"\x82\x7E\xFF\xFF"[..], &[0; 0xFFFF], b"\x8A\0"].concat();
        peer.websocket()?.flood(message_and_pong)
    });
    let (site, began, backend) = (Site::new(), Instant::now(), rogue.address);
    let _hawser =
        site.start(&format!("listen = '127.0.0.1:0'\nbackend = '{backend}'\nprobe = 'websocket'"));
    wait_until("much to be read", 3 * PATIENCE, || rogue.sent() > 20 * MIB);
    // At 1 MiB a second, less what the kernel's buffers and short connections take.
    assert!(began.elapsed().as_secs() >= 4, "{:?}", began.elapsed());
}

#[test]
fn an_endless_ca_bundle_from_a_server_that_is_not_yet_trusted() {
    let site = Site::new();
    let tls = Ca::new("other").server(&["127.0.0.1"], Validity::current()).server_config(None);
    let rogue = Rogue::start(Some(tls), |peer| peer.answer("HTTP/1.1 200 OK\r\n\r\n")?.flood("a"));
    site.write("token", format!("K10{}::node:password", "0".repeat(64)));
    let settings = "probe = 'supervisor'\ntoken-file = 'token'";
    assert_harmless(&site, settings, &[(rogue, Some("limit of 1 MiB"))]);
}

#[test]
fn grpc() {
    fn reply(message: &[u8]) -> Vec<u8> {
        let ok = frame(HEADERS, END_HEADERS | END_STREAM, 1, b"\0\x0Bgrpc-status\x010");
        [frame(DATA, 0, 1, message), ok].concat()
    }
    let cases = [
        plain(|peer| peer.flood("HTTP/1.1 400 Bad Request\r\n\r\n"), ""),
        plain(|peer| peer.http2()?.flood(frame(DATA, 0, 1, &vec![0; 16 * MIB - 1])), ""),
        plain(|peer| peer.http2()?.flood(frame(0xEE, 0, 0, &[])), ""),
        plain(|peer| peer.http2()?.flood(frame(PING, 0, 0, &[0; 8])), ""),
        plain(|peer| peer.http2()?.flood(frame(SETTINGS, 0, 0, &[])), ""),
        plain(
            |peer| {
                peer.http2()?.send(frame(HEADERS, 0, 1, &[0x88]))?;
                peer.flood(frame(CONTINUATION, 0, 1, b"\0\x01a\x01a"))
            },
            "",
        ),
        plain(|peer| peer.http2()?.flood(frame(HEADERS, END_HEADERS, 1, b"\x08\x03100")), ""),
        plain(|peer| peer.grpc()?.flood(frame(DATA, 0, 1, &[])), ""),
        plain(|peer| peer.grpc()?.flood(frame(DATA, 0, 1, &[0xFF; 16_000])), ""),
        plain(|peer| peer.grpc()?.drip(frame(DATA, 0, 1, &[0; 100])), ""),
        // A message and a field that each claim 4 GiB, and groups within groups.
        plain(
            |peer| peer.grpc()?.send(reply(b"\0\xFF\xFF\xFF\xFF\x0A\xFF\xFF\xFF\xFF\x0F")),
            "malformed",
        ),
        plain(|peer| peer.grpc()?.send(reply(&[0x0B; 16_000])), "malformed"),
    ];
    assert_harmless(&Site::new(), "probe = 'etcd'", &cases);
}

#[test]
fn tls() {
    let site = Site::new();
    let config = |ca: &Ca, name, validity| ca.server(&[name], validity).server_config(None);
    let secure = |config: ServerConfig, script: Script, reason| {
        (Rogue::start(Some(config), script), Some(reason))
    };
    let (ca, now) = (&site.pki.ca, Validity::current);
    let ok: Script = |peer| {
        peer.answer("HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").map(drop)
    };
    let (chain, key) = ca.server(&["127.0.0.1"], now()).chain_and_key();
    let mut huge = config(ca, "127.0.0.1", now());
    let chain = CertifiedKey::from_der(vec![chain[0].clone(); 2000], key, huge.crypto_provider());
    huge.cert_resolver = Arc::new(SingleCertAndKey::from(chain.unwrap()));
    let cases = [
        // With no sound one, our own CA would be in doubt.
        (Rogue::start(Some(config(ca, "127.0.0.1", now())), ok), None),
        secure(config(&Ca::new("other"), "127.0.0.1", now()), ok, "not signed by our CA"),
        secure(config(ca, "other.test", now()), ok, "not trusted"),
        secure(config(ca, "127.0.0.1", Validity::days(-9, -2)), ok, "has expired"),
        secure(huge, ok, "TooLarge"),
        secure(
            config(ca, "127.0.0.1", now()),
            |peer| loop {
                let checks = "[-]check\u{1b}[2J failed\n".repeat(9000);
                peer.answer(format!(
                    "HTTP/1.1 500 No\r\nContent-Length: {}\r\n\r\n{checks}",
                    checks.len()
                ))?;
                peer.answer("HTTP/1.1 500 No\r\n\r\n")?.flood("[-]check failed\n")?;
            },
            "/readyz answered 500",
        ),
        plain(|peer| peer.flood("SSH-2.0-OpenSSH\r\n"), "TLS"),
        // Empty handshake records, warnings, and a record that never ends.
        plain(|peer| peer.flood(b"\x16\x03\x03\0\0"), "TLS"),
        plain(|peer| peer.flood(b"\x15\x03\x03\0\x02\x01\x5A"), "TLS"),
        plain(|peer| peer.drip(b"\x16\x03\x03\x3F\xFF"), ""),
    ];
    assert_harmless(&site, "ca = 'ca.crt'\ncert = 'client.crt'\nkey = 'client.key'", &cases);
}
