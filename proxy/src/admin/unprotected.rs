//! Words the reasons why a node is unprotected, for `status`, `/readyz` and `doctor`.

use super::protocol::Unprotected;

/// One cause, with all the ports that have it. The two loopbacks usually fail alike.
pub(crate) struct UnprotectedSummary {
    pub(crate) reason: String,
    pub(crate) text: String,
    pub(crate) remedy: Option<String>,
}

pub(crate) fn summarize(entries: &[Unprotected]) -> Vec<UnprotectedSummary> {
    let mut summaries = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let has_same_cause = |other: &&Unprotected| other.cause == entry.cause;
        if entries[..index].iter().any(|earlier| has_same_cause(&earlier)) {
            continue;
        }
        let addresses = entries.iter().filter(has_same_cause).filter_map(|other| other.address);
        let ports: Vec<_> = addresses.map(|address| address.to_string()).collect();
        let ports = ports.join(", ");
        let cause = &entry.cause;
        let text = match entry.reason.as_str() {
            _ if ports.is_empty() => cause.clone(),
            Unprotected::BYPASSED => format!("clients of {ports} bypass hawser: {cause}"),
            _ => format!("hawser is not on {ports}: {cause}"),
        };
        summaries.push(UnprotectedSummary {
            reason: entry.reason.clone(),
            text,
            remedy: entry.remedy.clone(),
        });
    }
    summaries
}
