//! At start, keeps clients waiting while the name that they need has yet to get its first answer.

use std::time::{Duration, Instant};

use hawser_net::Eligibility;

use crate::egress::DialTarget;
use crate::judge::Standing;

/// If there is a last resort, the wait ends while the first clients still have time to dial it.
const WITH_LAST_RESORT_TIMEOUT: Duration = Duration::from_secs(7);

/// Returns whether clients should go on waiting for the names that are being resolved. Each client
/// also has its own limit, which is that of a dial.
pub(super) fn are_worth_waiting_for(
    routes: &[(Standing, DialTarget)],
    is_judge_settling: bool,
    started_at: Instant,
    now: Instant,
) -> bool {
    // A backend behind an egress proxy cannot be dialled until the proxy's name has resolved.
    let dialable = || routes.iter().filter(|(_, target)| target.dial.is_some());
    let has = |wanted| dialable().any(|(standing, _)| standing.eligibility() == wanted);
    // A backend that has yet to answer its first probe may turn out to be down.
    if has(Eligibility::Usable) && !is_judge_settling {
        return false;
    }
    !has(Eligibility::LastResort) || now < started_at + WITH_LAST_RESORT_TIMEOUT
}
