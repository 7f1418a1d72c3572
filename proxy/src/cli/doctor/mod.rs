//! `hawser doctor`: checks the host, the ports and the backends, and gives a remedy for each
//! finding. It changes nothing, and may be run beside a running hawser.

mod backends;
mod finding;
mod host;
mod instance;
mod ports;

use futures_util::future::join_all;
use hawser_net::text::count;

use self::finding::Finding;
use super::terminal::{Style, Terminal};
use crate::blocking_reader::BlockingReader;
use crate::config::{Config, NodeConfig, NodeServices, ServiceConfig};
use crate::failure::Failure;
use crate::health_thread;
use crate::node::survey;

/// The width of `  FAIL  `, and of that with `remedy: ` after it.
const FINDING_INDENT: usize = 8;
const REMEDY_INDENT: usize = 16;

pub(super) fn run(config: &Config) -> Result<(), Failure> {
    let mut host = vec![host::driver(config), host::descriptors(config)];
    if let Some(directory) = &config.state_dir {
        host.push(host::state_dir(directory));
    }
    let mut services = config.services.clone();
    if let Some(node) = &config.node {
        services.extend(health_thread::run(node_services(node, &mut host))?);
    }

    let listen = services.iter().flat_map(|service| &service.listen);
    let listeners: Vec<_> = listen.flat_map(|listen| listen.addresses()).collect();
    let backend_findings = health_thread::run(async {
        Ok(join_all(services.iter().map(|service| backends::examine(service, &listeners))).await)
    })?;

    // The running hawser is asked last, so that one that has just started has had time to settle.
    let mut has_status = false;
    match instance::status(config) {
        Ok(status) => {
            has_status = status.as_ref().is_some_and(instance::reports_on_reclaiming);
            host.extend(instance::examine(config, &services, status.as_ref(), &host));
        }
        Err(finding) => host.push(finding),
    }

    let mut terminal = Terminal::new();
    let mut problems = show(&mut terminal, "this host", &host);
    for (service, backend_findings) in services.iter().zip(backend_findings) {
        let mut findings = ports::examine(service, has_status);
        findings.extend(backend_findings);
        terminal.line("");
        problems += show(&mut terminal, &service.health.service, &findings);
    }
    terminal.print()?;
    if problems > 0 {
        return Err(Failure::runtime(format!("doctor found {}", count(problems, "problem"))));
    }
    Ok(())
}

/// Reads the node's files, and adds a finding for each port that would be left alone.
async fn node_services(
    node: &NodeConfig,
    findings: &mut Vec<Finding>,
) -> Result<Vec<ServiceConfig>, Failure> {
    let options = node.options.clone();
    let survey = BlockingReader::new(1).read("the node's files", move || survey(&options)).await?;
    let NodeServices { services, notes } = node.services(survey);
    for note in notes {
        findings.push(match note.problem {
            Some(problem) => {
                Finding::problem(problem.cause(), problem.remedy().unwrap_or("correct the file"))
            }
            None => Finding::fine(note.text),
        });
    }
    Ok(services.unwrap_or_default())
}

/// Returns the number of problems.
fn show(terminal: &mut Terminal, heading: &str, findings: &[Finding]) -> usize {
    terminal.line(&terminal.paint(Style::Heading, heading));
    for finding in findings {
        let (style, label, what, remedy) = match finding {
            Finding::Fine { what } => (Style::Good, "ok  ", what, None),
            Finding::Warning { what, remedy } => (Style::Warning, "warn", what, Some(remedy)),
            Finding::Problem { what, remedy } => (Style::Bad, "FAIL", what, Some(remedy)),
        };
        terminal.paragraph(&format!("  {}  ", terminal.paint(style, label)), FINDING_INDENT, what);
        if let Some(remedy) = remedy {
            terminal.paragraph("        remedy: ", REMEDY_INDENT, remedy);
        }
    }
    findings.iter().filter(|finding| matches!(finding, Finding::Problem { .. })).count()
}
