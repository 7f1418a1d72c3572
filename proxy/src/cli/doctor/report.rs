//! Prints `doctor`'s findings, for people or as JSON.

use serde_json::json;

use super::finding::Finding;
use crate::cli::terminal::{Style, Terminal, print};
use crate::failure::Failure;

/// The width of `  FAIL  `, and of that with `remedy: ` after it.
const FINDING_INDENT: usize = 8;
const REMEDY_INDENT: usize = 16;

/// The findings about the host, or about one service.
pub(super) struct Section<'a> {
    pub(super) service: Option<&'a str>,
    pub(super) heading: &'a str,
    pub(super) findings: Vec<Finding>,
}

pub(super) fn problems(sections: &[Section<'_>]) -> usize {
    let findings = sections.iter().flat_map(|section| &section.findings);
    findings.filter(|finding| matches!(finding, Finding::Problem { .. })).count()
}

pub(super) fn print_text(sections: &[Section<'_>]) -> Result<(), Failure> {
    let mut terminal = Terminal::new();
    for (index, section) in sections.iter().enumerate() {
        if index > 0 {
            terminal.line("");
        }
        terminal.line(&terminal.paint(Style::Heading, section.heading));
        for finding in &section.findings {
            let (style, label, what, remedy) = match finding {
                Finding::Fine { what } => (Style::Good, "ok  ", what, None),
                Finding::Warning { what, remedy } => (Style::Warning, "warn", what, Some(remedy)),
                Finding::Problem { what, remedy } => (Style::Bad, "FAIL", what, Some(remedy)),
            };
            let label = format!("  {}  ", terminal.paint(style, label));
            terminal.paragraph(&label, FINDING_INDENT, what);
            if let Some(remedy) = remedy {
                terminal.paragraph("        remedy: ", REMEDY_INDENT, remedy);
            }
        }
    }
    terminal.print()
}

/// Scripts depend on this form, so fields may only be added.
pub(super) fn print_json(sections: &[Section<'_>]) -> Result<(), Failure> {
    let mut findings = Vec::new();
    for Section { service, findings: of_section, .. } in sections {
        for finding in of_section {
            let (result, message, remedy) = match finding {
                Finding::Fine { what } => ("ok", what, None),
                Finding::Warning { what, remedy } => ("warn", what, Some(remedy)),
                Finding::Problem { what, remedy } => ("fail", what, Some(remedy)),
            };
            findings.push(
                json!({"service": service, "result": result, "message": message, "remedy": remedy}),
            );
        }
    }
    print(&format!("{:#}\n", json!({"problems": problems(sections), "findings": findings})))
}
