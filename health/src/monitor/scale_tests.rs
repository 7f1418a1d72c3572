//! A monitor of many backends makes a bounded number of passes over them, however many inputs it gets.

use std::cell::Cell;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local, yield_now};
use tokio::time::timeout;

use super::tests::{monitor, settings};
use super::{Relay, Settings};
use crate::egress::DialTarget;
use crate::judge::{Hint, Standing, State, Traffic};
use crate::{Address, ProbeKind, Target};

const BACKENDS: u32 = 1_024;
const STEP_SPACING: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Counts {
    traffic_reads: Cell<u32>,
    plans: Cell<u32>,
    /// How many backends have been down in some plan.
    most_down: watch::Sender<usize>,
}

impl Relay for Rc<Counts> {
    fn traffic(&self, _: Address) -> Traffic {
        self.traffic_reads.update(|reads| reads + 1);
        Traffic::default()
    }

    fn listeners(&self) -> Vec<SocketAddr> {
        Vec::new()
    }

    fn route(&self, routes: &[(Standing, DialTarget)], _: bool) {
        self.plans.update(|plans| plans + 1);
        let down = routes.iter().filter(|(standing, _)| standing.state == State::Down).count();
        self.most_down.send_modify(|most| *most = down.max(*most));
    }
}

/// Nothing is sent to these addresses, because the service has no probe.
#[tokio::test]
async fn a_thousand_failures_in_a_row_share_their_steps_and_plans() {
    let backends: Vec<_> = (0..BACKENDS)
        .map(|number| SocketAddr::from((Ipv4Addr::from(0x7f01_0000 + number), 1)))
        .collect();
    let monitor = monitor(Settings {
        backends: backends.iter().copied().map(Target::Address).collect(),
        discovery: None,
        probe: ProbeKind::None,
        ..settings(backends[0])
    });
    let handle = monitor.handle();
    let counts = Rc::new(Counts::default());
    let began = Instant::now();
    let test = async {
        spawn_local(monitor.run(Rc::clone(&counts)));
        for &backend in &backends {
            handle.hint(backend.into(), Hint::DialFailed);
            yield_now().await;
        }
        let mut most_down = counts.most_down.subscribe();
        let many_down = most_down.wait_for(|&down| down >= backends.len() / 2);
        timeout(Duration::from_secs(60), many_down).await.unwrap().unwrap();
    };
    LocalSet::new().run_until(test).await;

    let steps_max = began.elapsed().div_duration_f32(STEP_SPACING) as u32 + 1;
    assert!(counts.plans.get() <= steps_max, "{} plans in {steps_max} steps", counts.plans.get());
    assert!(counts.traffic_reads.get() <= 4 * steps_max * BACKENDS);
}
