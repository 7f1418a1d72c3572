use std::time::Duration;

use super::*;

/// Each row has hawser's role, who else listens, what the monitor reported at which second, the
/// second of the decision, any further facts, and the decision.
const TABLE: &str = "
    # Prove.
    absent  | built-in | | 0 | | leave Unchecked
    absent  | built-in | 1 ready | 1 | | activate
    absent  | built-in | 1 missing | 99 | | leave NotJoined
    absent  | built-in | 1 unusable | 2 | | leave CredentialsUnusable
    absent  | built-in | 1 rejected | 2 | | leave Rejected
    absent  | built-in | 1 unreachable | 2 | | leave NoBackendReady
    absent  | built-in | 1 unreachable, 45 ready | 45 | | activate
    absent  | built-in | 1 ready, 2 unreachable | 3 | | leave NoBackendReady
    standby | built-in | 1 missing | 2 | | leave NotJoined
    standby | built-in | 1 ready | 2 | | activate
    absent  | [::1]:6443 | 1 unreachable | 2 | | leave NoBackendReady
    absent  | built-in | 1 unreachable | 2 | cannot-reclaim | leave NoBackendReady

    # Alone on the port.
    absent  | | | 0 | | stand-by
    absent  | | 1 missing | 99 | | stand-by
    absent  | 127.0.0.2:6443 | 1 rejected | 99 | | stand-by
    absent  | | 1 ready | 1 | | activate
    active  | | 1 ready, 2 unreachable | 31 | | activate
    active  | | 1 ready, 2 unreachable | 32 | | stand-by
    active  | | 1 ready, 2 changed | 2 | | stand-by
    absent  | | | 0 | no-backend | leave NoBackendKnown

    # Yield.
    active  | built-in | 1 ready | 9999 | | activate
    active  | built-in | 1 ready, 10 unreachable | 39 | | activate
    active  | built-in | 1 ready, 10 unreachable | 40 | | leave NoBackendReady
    active  | built-in | 1 ready, 10 unreachable, 35 rejected | 40 | | leave Rejected
    active  | built-in | 1 ready, 10 unreachable, 35 ready, 36 unreachable | 65 | | activate
    active  | built-in | 1 ready, 10 changed | 10 | | leave Unchecked
    active  | built-in | 1 ready, 10 changed, 10 unreachable | 10 | | leave NoBackendReady
    active  | built-in | 1 ready, 10 missing | 10 | | leave NotJoined
    active  | built-in | 1 ready, 10 unchecked | 19 | | activate
    active  | built-in | 1 ready, 10 unchecked | 20 | | leave Unchecked
    active  | built-in | 1 ready, 10 unchecked, 11 rejected | 20 | | leave Rejected
    active  | built-in | 1 ready, 10 unchecked, 11 ready | 99 | | activate
    active  | built-in | 1 ready, 10 unusable | 20 | | leave CredentialsUnusable
    active  | built-in | 1 ready, 10 unreachable, 39 unchecked | 40 | | leave Unchecked

    # Without the means to reclaim, only an outage is sat out.
    active  | built-in | 1 ready, 10 unreachable | 9999 | cannot-reclaim | activate
    active  | built-in | 1 ready, 10 rejected | 40 | cannot-reclaim | leave Rejected
    active  | built-in | 1 ready, 10 changed, 11 unreachable | 11 | cannot-reclaim | leave NoBackendReady

    # A real server's port.
    absent  | 0.0.0.0:6443 | 1 ready | 1 | explicit | leave RealServer
    active  | [::]:6443 | 1 ready | 1 | explicit | leave RealServer
    active  | built-in 10.0.0.1:6443 | 1 ready | 1 | | leave RealServer
    absent  | 10.0.0.1:6443 | 1 ready | 1 | explicit | activate

    # The table of sockets cannot be read.
    absent  | ? | 1 ready | 1 | | leave TableUnreadable
    standby | ? | 1 ready | 1 | | unchanged
    active  | ? built-in | 1 ready | 99 | | activate
    active  | ? built-in | 1 ready, 2 changed | 2 | | leave Unchecked
    active  | ? | 1 ready, 2 unreachable | 99 | | stand-by

    # An upgrade in the middle of an outage.
    active  | built-in | 1 unreachable, 1 inherit | 30 | | activate
    active  | built-in | 1 unreachable, 1 inherit | 31 | | leave NoBackendReady
    active  | built-in | 1 unreachable, 1 inherit | 999 | cannot-reclaim | activate
    active  | built-in | 1 missing, 1 inherit | 1 | | leave NotJoined
";

fn proof(name: &str) -> Proof {
    let detail = String::new();
    match name {
        "ready" => Proof::Ready,
        "unchecked" => Proof::Unchecked,
        "changed" => Proof::ClusterChanged,
        "missing" => Proof::CredentialsMissing(detail),
        "unusable" => Proof::CredentialsUnusable(detail),
        "rejected" => Proof::Rejected(detail),
        "unreachable" => Proof::Unreachable(detail),
        _ => panic!("no proof {name}"),
    }
}

fn decision_for(role: &str, others: &str, reports: &str, now: &str, extra: &str) -> String {
    let start = Instant::now();
    let at = |second: &str| start + Duration::from_secs(second.parse().unwrap());
    let mut history = ProofHistory::new();
    for (second, name) in reports.split(", ").filter_map(|report| report.split_once(' ')) {
        match name {
            "inherit" => history.inherit(at(second)),
            _ => history.record(at(second), proof(name)),
        }
    }
    let addresses = others.replace("built-in", "127.0.0.1:6443 [::1]:6443").replace('?', "");
    let listeners: Vec<_> = addresses.split_whitespace().map(|a| a.parse().unwrap()).collect();
    let facts = PortFacts {
        service_addresses: &["127.0.0.1:6443".parse().unwrap(), "[::1]:6443".parse().unwrap()],
        other_listeners: &listeners,
        table_error: others.contains('?').then_some("denied"),
        role: match role {
            "absent" => PortRole::Absent,
            "standby" => PortRole::Standby,
            _ => PortRole::Active,
        },
        is_inferred: extra != "explicit",
        knows_a_backend: extra != "no-backend",
        proof: &history,
        can_reclaim: extra != "cannot-reclaim",
    };
    match decide(at(now), &facts) {
        Decision::Activate => "activate".to_owned(),
        Decision::StandBy => "stand-by".to_owned(),
        Decision::Unchanged => "unchanged".to_owned(),
        Decision::Leave(reason) => {
            format!("leave {}", format!("{reason:?}").split('(').next().unwrap())
        }
    }
}

#[test]
fn each_row_of_the_table_is_decided_as_it_says() {
    for row in TABLE.lines().filter(|line| line.contains('|')) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let [role, others, reports, now, extra, expected] = cells[..] else { panic!("{row}") };
        assert_eq!(decision_for(role, others, reports, now, extra), expected, "{row}");
    }
}
