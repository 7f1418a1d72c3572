//! Which of a node's services use the egress proxy. `check` shows that, and dials nothing.

use hawser_rig::{hawser_binary, run};

use crate::common::node::Node;
use crate::private_files::command_on;

#[test]
#[ignore = "needs root, ip and nft"]
fn only_what_rke2_sends_through_the_proxy_goes_through_it_and_etcd_never_does() {
    const ALLOWED: &str = "RKE2_AGENT_HTTP_PROXY_ALLOWED=true";
    const ETCD_ONLY: &str = "disable-apiserver: true";
    let node = Node::new("rke2");
    let exempt = format!("{ALLOWED}\nNO_PROXY=vip.test");
    let malformed = format!("{ALLOWED}\nHTTPS_PROXY=ftp://proxy.test");
    let bound = format!("{ETCD_ONLY}\nbind-address: 192.0.2.9");
    for (role, config, variables, flag, expected) in [
        ("agent", "", ALLOWED, None, &["true", "true"][..]),
        ("agent", "", "", None, &["false", "false"]),
        ("agent", "", &exempt, None, &["false", "false"]),
        ("agent", "", &malformed, None, &[]),
        ("server", ETCD_ONLY, ALLOWED, None, &["false"]),
        ("server", &bound, ALLOWED, None, &["true"]),
        ("server", "disable-etcd: true", ALLOWED, Some("--egress-proxy"), &["false"]),
        ("server", "disable-etcd: true", &malformed, None, &["false"]),
    ] {
        node.configure(&format!("server: https://vip.test:9345\n{config}"));
        let variables = format!("HTTPS_PROXY=http://proxy.test:3128\n{variables}\n");
        node.write(&format!("/etc/default/rke2-{role}"), &variables);
        let mut check = command_on(&node, hawser_binary());
        let printed = run(check.args(["check", "--node", "rke2", "--role", role]).args(flag));
        let uses: Vec<_> =
            printed.lines().filter_map(|line| line.strip_prefix("# egress-proxy = ")).collect();
        assert_eq!(uses, expected, "{role}, {config:?}, {variables:?}, {flag:?}:\n{printed}");
    }
}
