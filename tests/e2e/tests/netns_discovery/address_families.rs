//! Hosts that have only IPv4 or only IPv6.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hawser_e2e::{HawserExt, Link, Server, after_mounts, covering, on_both_drivers, proxy};
use hawser_rig::{Driver, Host, hawser_binary, run};

use crate::{apiserver, on_a_node, publish, wait_for_list, wait_for_traffic_to_reach, warnings};

on_both_drivers!(
    #[ignore = "needs root, ip and nft"]
    an_ipv6_only_node_probes_discovers_and_relays,
    #[ignore = "needs root, ip and nft"]
    localhost_works_with_either_family_missing,
);

fn ip(host: &Host, arguments: &str) {
    run(host.command("ip").args(arguments.split(' ')));
}

fn remove_family(host: &Host, family: &str) {
    for link in ["lo", "eth0"] {
        ip(host, &format!("{family} address flush dev {link}"));
    }
}

fn an_ipv6_only_node_probes_discovers_and_relays(driver: Driver) {
    on_a_node(|node| {
        remove_family(&node.host, "-4");
        let [mut a, b] = ["fd00::a", "fd00::b"].map(|own| {
            ip(&node.host, &format!("address add {own}/128 dev lo nodad"));
            apiserver(&node.pki, (own.parse::<IpAddr>().unwrap(), 6443).into())
        });
        publish([&a, &b], 1, &[a.address, b.address]);
        let flags = "--listen [::1]:6443 --backend [fd00::a]:6443 --discover";
        let hawser = proxy(driver, [], flags).args(node.pki.flags()).in_host(&node.host).start();

        wait_for_list(&hawser, &[a.address, b.address]);
        hawser.wait_until_ready([&a, &b]);
        Link::open(hawser.address()).assert_works();
        assert_eq!(warnings(&hawser).len(), 0);

        a.kill();
        wait_for_traffic_to_reach(&hawser, b.address);
    });
}

fn localhost_works_with_either_family_missing(driver: Driver) {
    let cases: [(_, IpAddr); 2] =
        [("-6", Ipv4Addr::LOCALHOST.into()), ("-4", Ipv6Addr::LOCALHOST.into())];
    for (missing, present) in cases {
        for sharing in ["", "--share-port"] {
            on_a_node(|node| {
                remove_family(&node.host, missing);
                let server = Server::start_at((present, 7001).into());
                let hosts = covering("/etc/hosts", "127.0.0.1 localhost\n::1 localhost");
                let flags = format!("--listen localhost:6443 --backend localhost:7001 {sharing}");
                let launcher = after_mounts(&node.host, &hosts, hawser_binary());
                let hawser = proxy(driver, [], &flags).launcher(launcher).start();

                Link::open(hawser.address()).assert_works();
                hawser.wait_until_ready([&server]);
                assert_eq!(hawser.addresses(), [SocketAddr::new(present, 6443)]);
                assert_eq!(warnings(&hawser).len(), 0);
            });
        }
    }
}
