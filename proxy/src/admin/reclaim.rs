//! Carries out `hawser reclaim` on every shared port.

use hawser_net::text::count;

use crate::failure::Failure;
use crate::service::ServiceDirectory;

/// Returns one line for each port. A failure on one port does not keep the others from their turn.
pub(super) async fn run(services: &ServiceDirectory) -> Result<Vec<String>, Failure> {
    let mut lines = Vec::new();
    let mut total = 0;
    let mut first_failure = None;
    for service in services.active() {
        for port in &service.ports {
            let Some(link) = &port.link else { continue };
            let address = port.address;
            match link.reclaim().await {
                Ok(0) => lines.push(format!("no connection to {address} bypasses hawser")),
                Ok(reset) => {
                    lines.push(format!("reclaimed {} on {address}", count(reset, "connection")));
                    total += reset;
                }
                Err(failure) => {
                    first_failure.get_or_insert((address, failure));
                }
            }
        }
    }

    if let Some((address, failure)) = first_failure {
        let mut sentence = format!("cannot reclaim on {address}: {failure}");
        if total > 0 {
            sentence += &format!(" (reclaimed {} on other ports)", count(total, "connection"));
        }
        return Err(Failure::runtime(sentence));
    }
    if lines.is_empty() {
        let failure = Failure::runtime("this hawser shares no port");
        return Err(failure.with_remedy("`hawser status` lists its ports"));
    }
    Ok(lines)
}
