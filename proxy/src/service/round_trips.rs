//! Takes round trips from the handshakes of a service's probe connections, for `--balance nearest`.

use std::rc::Rc;
use std::time::{Duration, Instant};

use hawser_dataplane::smoothed_round_trip;
use hawser_health::ConnectObserver;
use hawser_net::Address;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::routes::Handshake;
use super::table::{ServiceId, ServiceTable};
use crate::config::Balance;

/// Samples come in bursts, and one new order of the backends covers all that arrive in this time.
const REARRANGE_DELAY: Duration = Duration::from_millis(100);

/// Returns the observer of the service's probe connections. It does nothing in another mode.
pub(super) fn observer(table: Rc<ServiceTable>, id: ServiceId) -> ConnectObserver {
    Rc::new(move |backend, socket, opened_in| {
        table.update_if(id, |service| {
            if service.config.placement.balance != Balance::Nearest {
                return false;
            }
            let handshake = Handshake { round_trip: smoothed_round_trip(socket), opened_in };
            if service.routes.on_handshake(Instant::now(), backend, handshake, fastrand::f64()) {
                let monitor = service.monitor.clone();
                spawn_local(async move {
                    sleep(REARRANGE_DELAY).await;
                    monitor.rearrange().await;
                });
            }
            false
        });
    })
}

/// Returns whether a backend that has just answered a heartbeat needs another sample.
pub(super) fn is_due(table: &ServiceTable, id: ServiceId, backend: Address) -> bool {
    let mut is_due = false;
    table.update_if(id, |service| {
        is_due = service.routes.on_heartbeat(Instant::now(), backend);
        false
    });
    is_due
}
