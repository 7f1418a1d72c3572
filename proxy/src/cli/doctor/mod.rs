//! `hawser doctor`: checks the host, the ports and the backends, and gives a remedy for each
//! finding. It changes nothing, and may be run beside a running hawser.

mod backends;
mod finding;
mod host;
mod instance;
mod ports;
mod report;

use futures_util::future::join_all;
use hawser_net::text::count;

use self::finding::Finding;
use self::report::Section;
use crate::blocking_reader::BlockingReader;
use crate::config::{Config, NodeConfig, NodeServices, ServiceConfig};
use crate::failure::Failure;
use crate::health_thread;
use crate::node::survey;

pub(super) fn run(config: &Config, json: bool) -> Result<(), Failure> {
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

    let mut sections = vec![Section { service: None, heading: "this host", findings: host }];
    for (service, backend_findings) in services.iter().zip(backend_findings) {
        let mut findings = ports::examine(service, has_status);
        findings.extend(backend_findings);
        let name = service.health.service.as_str();
        let heading = service.short_name(services.iter()).unwrap_or(name);
        sections.push(Section { service: Some(name), heading, findings });
    }
    if json {
        report::print_json(&sections)?;
    } else {
        report::print_text(&sections)?;
    }
    let problems = report::problems(&sections);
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
