//! `hawser doctor`: a preflight with a remedy for each finding. It changes nothing, and may be run
//! beside a running hawser.

mod backends;
mod host;
mod ports;

use futures_util::future::join_all;

use super::terminal::{Style, Terminal};
use crate::config::Config;
use crate::daemon::on_this_thread;
use crate::failure::Failure;
use crate::node::survey;

/// What was found, then what to do about it.
enum Finding {
    Fine(String),
    Warning(String, String),
    Problem(String, String),
}

pub(super) fn run(config: &Config) -> Result<(), Failure> {
    let mut host = vec![host::driver(config), host::descriptors(config)];
    host.extend(config.state_dir.as_deref().map(host::state_dir));
    let mut services = config.services.clone();
    if let Some(node) = &config.node {
        let (found, notes) = node.services(survey(&node.options));
        let finding = |note| match found {
            Some(_) => Finding::Warning(
                note,
                "if that is not as this node should be, check its configuration or give --role"
                    .to_owned(),
            ),
            None => Finding::Problem(note, "correct the file".to_owned()),
        };
        host.extend(notes.into_iter().map(finding));
        services.extend(found.unwrap_or_default());
    }
    let listeners: Vec<_> = services
        .iter()
        .flat_map(|service| &service.listen)
        .flat_map(|listen| listen.addresses())
        .collect();
    let probed = on_this_thread(async {
        Ok(join_all(services.iter().map(|service| backends::examine(service, &listeners))).await)
    })?;

    let mut terminal = Terminal::new();
    let mut problems = show(&mut terminal, "this host", &host);
    for (service, probed) in services.iter().zip(probed) {
        terminal.line("");
        let findings: Vec<_> = ports::examine(service).into_iter().chain(probed).collect();
        problems += show(&mut terminal, &service.health.service, &findings);
    }
    terminal.print()?;
    match problems {
        0 => Ok(()),
        1 => Err(Failure::runtime("doctor found 1 problem".to_owned())),
        _ => Err(Failure::runtime(format!("doctor found {problems} problems"))),
    }
}

/// Returns the number of problems.
fn show(terminal: &mut Terminal, heading: &str, findings: &[Finding]) -> usize {
    terminal.line(&terminal.paint(Style::Bold, heading));
    for finding in findings {
        let (style, label, what, remedy) = match finding {
            Finding::Fine(what) => (Style::Good, "ok  ", what, None),
            Finding::Warning(what, remedy) => (Style::Doubtful, "warn", what, Some(remedy)),
            Finding::Problem(what, remedy) => (Style::Bad, "FAIL", what, Some(remedy)),
        };
        terminal.paragraph(&format!("  {}  ", terminal.paint(style, label)), 8, what);
        remedy.inspect(|remedy| terminal.paragraph("        remedy: ", 16, remedy));
    }
    findings.iter().filter(|finding| matches!(finding, Finding::Problem(..))).count()
}
