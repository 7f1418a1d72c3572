//! Counts the TCP packets on a host's link with nftables, which leaves out the bridge's broadcasts.

use std::process::Command;

use hawser_rig::run;

/// A number of packets or of audit events, and their size.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) items: u64,
    pub(super) bytes: u64,
}

/// `nft` must run that program inside the host.
pub(super) fn start(mut nft: Command) {
    run(nft.arg(
        "add table inet traffic
         add counter inet traffic link
         add chain inet traffic received { type filter hook input priority 0; }
         add chain inet traffic sent { type filter hook output priority 0; }
         add rule inet traffic received iifname eth0 meta l4proto tcp counter name link
         add rule inet traffic sent oifname eth0 meta l4proto tcp counter name link",
    ));
}

/// Returns the packets in both directions, and their bytes from the IP header on.
pub(super) fn read(mut nft: Command) -> Counts {
    let listing = run(nft.arg("list counter inet traffic link"));
    let number_after = |label: &str| {
        let mut words = listing.split_whitespace().skip_while(|&word| word != label);
        words.nth(1).and_then(|number| number.parse().ok()).expect("a counter")
    };
    Counts { items: number_after("packets"), bytes: number_after("bytes") }
}
