//! Backends that answer probes with malformed or endless replies must not disturb another service,
//! whose backends are healthy.

use std::sync::Arc;
use std::time::Instant;

use hawser_e2e::{Ending, HawserExt, Server, Session, server_at};
use hawser_rig::{Ca, Validity, WAIT_TIMEOUT, wait_until};
use rustls::ServerConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::raw_backend::{
    CONTINUATION, DATA, END_HEADERS, END_STREAM, HEADERS, PING, RawBackend, SETTINGS, Script, frame,
};
use crate::{MIB, Site, assert_accepted};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const PROBES_IN_FLIGHT_MAX: usize = 12;

struct Case {
    backend: RawBackend,
    /// Text that the backend's `state` event must contain. `None` means that it passes its probes.
    reason: Option<&'static str>,
}

fn plain(script: Script, reason: impl Into<Option<&'static str>>) -> Case {
    Case { backend: RawBackend::start(None, script), reason: reason.into() }
}

fn assert_harmless(site: &Site, settings: &str, cases: &[Case]) {
    let mut servers = [Server::start(), Server::start()];
    let [a, b] = servers.each_ref().map(|server| server.address);
    let healthy = format!(
        "[services.healthy]\nlisten = '127.0.0.1:0'\nbackend = '{a},{b}'\nprobe = 'http'\n"
    );
    let hawser = site.start(&healthy);
    hawser.wait_until_ready(&servers);
    let request_loop = Session::open(hawser.address()).request_in_background();
    // Each healthy backend may still open one connection for its heartbeat and one for readiness.
    let descriptors = hawser.descriptors() + 4;

    let reload = |config: &str| {
        site.write("hawser.toml", config);
        assert_accepted(site.hawser("reload --control control"));
    };
    let addresses: Vec<_> = cases.iter().map(|case| case.backend.address.to_string()).collect();
    reload(&format!(
        "{healthy}[services.misbehaving]\nlisten = '127.0.0.1:0'\nbackend = {addresses:?}\n{settings}"
    ));
    for (number, Case { backend, reason }) in cases.iter().enumerate() {
        hawser.wait_for_event(
            &format!("backend {number} to be {reason:?}"),
            WAIT_TIMEOUT,
            |event| {
                let is_ready = event.text("state") == "ready";
                let is_as_expected = match reason {
                    Some(reason) => !is_ready && event.line.contains(reason),
                    None => is_ready,
                };
                event.is_about("state", backend.address) && is_as_expected
            },
        );
    }
    // hawser must close the connection to a backend that never finishes its answer.
    wait_until("each backend to be disconnected and probed again", 2 * WAIT_TIMEOUT, || {
        assert!(hawser.descriptors() <= descriptors + cases.len() * PROBES_IN_FLIGHT_MAX);
        cases.iter().all(|case| case.backend.ended() > 0 && case.backend.opened() > 1)
    });

    let mut session = request_loop.stop().expect("the healthy service is not disturbed");
    server_at(&mut servers, session.backend).freeze();
    assert_eq!(session.ending_within(WAIT_TIMEOUT), Some(Ending::Reset), "nor is its failover");
    server_at(&mut servers, session.backend).thaw();
    reload(&healthy);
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
        // These send a frame of a terabyte, an endless message, and an endless message of empty
        // fragments.
        plain(|peer| peer.websocket()?.flood(b"\x82\x7F\0\0\x01\0\0\0\0\0"), "limit of 256 KiB"),
        plain(|peer| peer.websocket()?.send(b"\x02\0").and(peer.flood(b"\0\x04abcd")), ""),
        plain(|peer| peer.websocket()?.send(b"\x02\0").and(peer.flood(b"\0\0")), ""),
        // These flood hawser with messages, with pings whose pongs are never read, and with pongs.
        plain(|peer| peer.websocket()?.flood(b"\x82\0"), ""),
        plain(|peer| peer.websocket()?.flood(b"\x89\x04ping"), ""),
        plain(|peer| peer.websocket()?.flood(b"\x8A\0"), None),
        plain(|peer| peer.websocket()?.drip(b"\x82\x7E\xFF\xFF"), ""),
    ];
    assert_harmless(&Site::new(), "probe = 'websocket'", &cases);
}

#[test]
fn a_flood_that_is_cheap_to_read_is_still_read_slowly() {
    let backend = RawBackend::start(None, |peer| {
        let message_and_pong = [&b"\x82\x7E\xFF\xFF"[..], &[0; 0xFFFF], b"\x8A\0"].concat();
        peer.websocket()?.flood(message_and_pong)
    });
    let site = Site::new();
    let began = Instant::now();
    let address = backend.address;
    let _hawser =
        site.start(&format!("listen = '127.0.0.1:0'\nbackend = '{address}'\nprobe = 'websocket'"));
    wait_until("much to be read", 3 * WAIT_TIMEOUT, || backend.sent() > 20 * MIB);
    // hawser reads 1 MiB a second. The bound allows for the bytes that kernel buffers and short
    // connections absorb.
    assert!(began.elapsed().as_secs() >= 4, "{:?}", began.elapsed());
}

#[test]
fn an_endless_ca_bundle_from_a_server_that_is_not_yet_trusted() {
    let site = Site::new();
    let tls = Ca::new("other").server(&["127.0.0.1"], Validity::current()).server_config(None);
    let backend =
        RawBackend::start(Some(tls), |peer| peer.answer("HTTP/1.1 200 OK\r\n\r\n")?.flood("a"));
    site.write("token", format!("K10{}::node:password", "0".repeat(64)));
    let settings = "probe = 'supervisor'\ntoken-file = 'token'";
    assert_harmless(&site, settings, &[Case { backend, reason: Some("limit of 1 MiB") }]);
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
        // In the first, a message and a field each claim 4 GiB. The second nests protobuf groups
        // deeply.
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
    let secure = |config: ServerConfig, script: Script, reason| Case {
        backend: RawBackend::start(Some(config), script),
        reason: Some(reason),
    };
    let ca = &site.pki.ca;
    let now = Validity::current;
    let ok: Script = |peer| {
        peer.answer("HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?;
        Ok(())
    };
    let (chain, key) = ca.server(&["127.0.0.1"], now()).chain_and_key();
    let mut huge = config(ca, "127.0.0.1", now());
    let chain = CertifiedKey::from_der(vec![chain[0].clone(); 2000], key, huge.crypto_provider());
    huge.cert_resolver = Arc::new(SingleCertAndKey::from(chain.unwrap()));
    let cases = [
        // If every backend failed verification, hawser would suspect its own CA file instead.
        Case { backend: RawBackend::start(Some(config(ca, "127.0.0.1", now())), ok), reason: None },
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
        // These send empty handshake records, warning alerts, and a record that never ends.
        plain(|peer| peer.flood(b"\x16\x03\x03\0\0"), "TLS"),
        plain(|peer| peer.flood(b"\x15\x03\x03\0\x02\x01\x5A"), "TLS"),
        plain(|peer| peer.drip(b"\x16\x03\x03\x3F\xFF"), ""),
    ];
    assert_harmless(&site, "ca = 'ca.crt'\ncert = 'client.crt'\nkey = 'client.key'", &cases);
}
