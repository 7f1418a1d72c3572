//! Finds the subcommand and the arguments of RKE2 or k3s in a service's command.

use std::path::Path;

use crate::node::options::NodeRole;
use crate::node::origin::SourcedText;

pub(super) enum Invocation<'a> {
    Direct {
        role: NodeRole,
        /// The words before the program, such as `env NAME=value`.
        before: &'a [SourcedText],
        /// The arguments after the subcommand.
        arguments: &'a [SourcedText],
    },
    /// The program runs with another subcommand, such as `etcd-snapshot`.
    OtherSubcommand,
    /// A shell or another program runs. A shell's command may still show the role.
    Hidden(Option<NodeRole>),
}

pub(super) fn classify(command: &[SourcedText]) -> Invocation<'_> {
    let words: Vec<_> = command.iter().map(|word| word.text.as_str()).collect();
    // A shell's command may end in a path such as /var/lib/rancher/k3s.
    let is_lone_program = |word: &&str| is_program(word) && !word.contains(" -");
    let program_index = words.iter().position(is_lone_program);
    if let Some(program_index) = program_index
        && let Some((offset, role)) = subcommand(&words[program_index + 1..])
    {
        let arguments = &command[program_index + offset + 2..];
        return Invocation::Direct { role, before: &command[..program_index], arguments };
    }
    if program_index == Some(0) && words.len() > 1 {
        return Invocation::OtherSubcommand;
    }
    Invocation::Hidden(role_in_shell_command(&words))
}

/// Returns `None` if the text names both roles, because the shell then chooses one.
fn role_in_shell_command(words: &[&str]) -> Option<NodeRole> {
    let is_separator = |character: char| character.is_whitespace() || ";&|\"'".contains(character);
    let mut parts: Vec<_> = words.iter().flat_map(|word| word.split(is_separator)).collect();
    parts.retain(|part| !part.is_empty());
    let invocations = parts.windows(2).filter(|pair| is_program(pair[0]));
    let mut roles = invocations.filter_map(|pair| role_named(pair[1]));
    let first = roles.next()?;
    roles.all(|role| role == first).then_some(first)
}

fn is_program(word: &str) -> bool {
    Path::new(word).file_name().is_some_and(|name| name == "k3s" || name == "rke2")
}

/// Returns the index and role of the first `agent` or `server`.
fn subcommand(words: &[&str]) -> Option<(usize, NodeRole)> {
    words.iter().enumerate().find_map(|(index, word)| Some((index, role_named(word)?)))
}

fn role_named(word: &str) -> Option<NodeRole> {
    match word {
        "agent" => Some(NodeRole::Agent),
        "server" => Some(NodeRole::Server),
        _ => None,
    }
}
