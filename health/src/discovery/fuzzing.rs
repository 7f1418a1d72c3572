//! The fuzz target for lists of servers, state files and addresses.

use super::listing::{LISTED_MAX, is_dialable};
use super::{builtin_lb_file, formats, state_file};
use crate::{Address, Target};

/// Parses `bytes` in each format, and checks that only addresses that can be dialled come out.
pub fn discovery(bytes: &[u8]) {
    let listings = [
        formats::object(bytes).ok(),
        formats::event(bytes).ok().flatten(),
        formats::apiservers(bytes).ok(),
    ];
    for listing in listings.iter().flatten() {
        assert!(listing.servers.iter().all(is_dialable));
    }
    let text = String::from_utf8_lossy(bytes);
    let configured = vec![Target::Name("vip.example".to_owned(), 9345)];
    let node = builtin_lb_file::Node { configured, is_etcd_only: false };
    let remembered = state_file::parse(&text).ok().map(|state| state.servers);
    for servers in [builtin_lb_file::servers(&text, &node), remembered].iter().flatten() {
        assert!(servers.len() <= LISTED_MAX && servers.iter().all(is_dialable));
    }
    if let Ok(target) = text.parse::<Target>() {
        assert_eq!(target.to_string().parse(), Ok(target));
        let address: Address = serde_json::from_value(text.into()).unwrap();
        assert_eq!(serde_json::from_value(serde_json::json!(address)).ok(), Some(address));
    }
}
