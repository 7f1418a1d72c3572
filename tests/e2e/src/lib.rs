//! Scripted servers and clients for testing the built binary from the outside.

mod background_load;
mod builtin;
mod dns;
mod ending;
pub mod handover;
mod link;
mod mounts;
mod pattern;
mod pki;
mod port;
mod proxy;
mod server;
mod session;
pub mod traffic;

pub use background_load::BackgroundLoad;
pub use builtin::{BuiltinBalancer, BuiltinBalancerBuilder};
pub use dns::{DnsFault, NameServer};
pub use ending::Ending;
pub use link::{End, Link};
pub use mounts::{after_mounts, covering};
pub use pki::Pki;
pub use port::{RefusingPort, SilentPort};
pub use proxy::{HawserExt, Totals, proxy, raise_open_file_limit, server_at};
pub use server::{
    Connection, EtcdCluster, KUBERNETES_SERVICE, Kind, Probes, READ_THROUGH, Recorded, Request,
    Role, Server,
};
pub use session::{RequestLoop, Session, assert_new_client_is_reset};

/// Defines the tests `NAME::uring` and `NAME::epoll` for each `fn NAME(driver: Driver)`. Attributes
/// written before a name apply to both tests.
#[macro_export]
macro_rules! on_both_drivers {
    ($($(#[$attribute:meta])* $name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            $(#[$attribute])*
            fn uring() {
                super::$name(hawser_rig::Driver::Uring);
            }

            #[test]
            $(#[$attribute])*
            fn epoll() {
                super::$name(hawser_rig::Driver::Epoll);
            }
        }
    )+};
}
