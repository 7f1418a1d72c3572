//! A FIN is passed on as a FIN, and a RST as a RST.

use hawser_e2e::{End, Ending, HawserExt, Link, Server, on_both_drivers, proxy};
use hawser_rig::{Driver, Hawser, WAIT_TIMEOUT};

on_both_drivers!(
    a_half_close_leaves_the_other_direction_open,
    a_half_close_waits_behind_unread_data,
    a_reset_is_passed_on,
    a_reset_after_its_own_half_close_is_passed_on,
    a_reset_reaches_a_peer_that_has_half_closed,
    a_reset_reaches_a_stalled_reader,
    a_stalled_readers_reset_reaches_the_blocked_writer,
    a_reply_sent_just_before_a_reset_arrives,
    a_reply_and_reset_that_cross_an_upload_arrive,
    a_reset_met_by_a_send_is_not_passed_on_as_fin,
);

/// Runs `scenario` four times: with the client and then the server as the near end, on a connection
/// that is being copied and on one that is being spliced.
fn in_every_mode(driver: Driver, scenario: impl Fn(&Hawser, End, End)) {
    let server = Server::start();
    let hawser = proxy(driver, [&server], "--probe none").start();
    for (warm_up_bytes, near_is_client) in
        [(1, true), (1, false), (1 << 20, true), (1 << 20, false)]
    {
        println!("after {warm_up_bytes} bytes each way; near is the client: {near_is_client}");
        let Link { mut client, mut server, .. } = Link::open(hawser.address());
        client.transfer(&mut server, warm_up_bytes);
        server.transfer(&mut client, warm_up_bytes);
        let (near, far) = if near_is_client { (client, server) } else { (server, client) };
        scenario(&hawser, near, far);
    }
    hawser.stop_cleanly();
}

#[track_caller]
fn assert_reads_everything(reader: &mut End, sent: usize, ending: Ending) {
    assert_eq!((reader.read_to_end(), reader.received.position()), (ending, sent));
}

fn a_half_close_leaves_the_other_direction_open(driver: Driver) {
    in_every_mode(driver, |_, mut near, mut far| {
        near.send(1000);
        near.half_close();
        assert_reads_everything(&mut far, near.sent.position(), Ending::Fin);

        far.transfer(&mut near, 4 << 20);
        far.half_close();
        assert_reads_everything(&mut near, far.sent.position(), Ending::Fin);
    });
}

fn a_half_close_waits_behind_unread_data(driver: Driver) {
    in_every_mode(driver, |_, mut near, mut far| {
        far.half_close();
        near.send_until_stalled();
        near.half_close();
        assert_reads_everything(&mut far, near.sent.position(), Ending::Fin);
    });
}

fn a_reset_is_passed_on(driver: Driver) {
    in_every_mode(driver, |_, near, mut far| {
        near.reset();
        assert_eq!(far.read_to_end(), Ending::Reset);
    });
}

fn a_reset_after_its_own_half_close_is_passed_on(driver: Driver) {
    in_every_mode(driver, |_, near, mut far| {
        near.half_close();
        assert_eq!(far.read_to_end(), Ending::Fin);
        near.reset();
        assert!(far.is_reset_within(WAIT_TIMEOUT));
    });
}

fn a_reset_reaches_a_peer_that_has_half_closed(driver: Driver) {
    in_every_mode(driver, |_, mut near, mut far| {
        far.half_close();
        assert_eq!(near.read_to_end(), Ending::Fin);
        near.reset();
        assert_eq!(far.read_to_end(), Ending::Reset);
    });
}

fn a_reset_reaches_a_stalled_reader(driver: Driver) {
    in_every_mode(driver, |_, mut near, mut far| {
        near.send_until_stalled();
        near.reset();
        assert!(far.is_reset_within(WAIT_TIMEOUT));
        assert_eq!(far.read_to_end(), Ending::Reset);
    });
}

fn a_stalled_readers_reset_reaches_the_blocked_writer(driver: Driver) {
    in_every_mode(driver, |_, near, mut far| {
        far.send_until_stalled();
        near.reset();
        assert_eq!(far.read_to_end(), Ending::Reset);
    });
}

/// Pauses the proxy, so that it finds the reply and the reset at the same moment.
fn reply_and_reset(hawser: &Hawser, mut near: End, mut far: End, upload_bytes: usize) {
    hawser.freeze();
    far.send(upload_bytes);
    near.send(5000);
    let sent = near.sent.position();
    near.reset();
    hawser.thaw();
    assert_reads_everything(&mut far, sent, Ending::Reset);
}

fn a_reply_sent_just_before_a_reset_arrives(driver: Driver) {
    in_every_mode(driver, |hawser, near, far| reply_and_reset(hawser, near, far, 0));
}

/// A server that rejects an upload sends its reason and closes with the rest unread, which sends a
/// RST.
fn a_reply_and_reset_that_cross_an_upload_arrive(driver: Driver) {
    in_every_mode(driver, |hawser, near, far| reply_and_reset(hawser, near, far, 5000));
}

/// The kernel reports a reset only once. If a send gets the error, the next read returns 0.
fn a_reset_met_by_a_send_is_not_passed_on_as_fin(driver: Driver) {
    in_every_mode(driver, |hawser, near, mut far| {
        hawser.freeze();
        far.send(5000);
        near.reset();
        hawser.thaw();
        assert_eq!(far.read_to_end(), Ending::Reset);
    });
}
