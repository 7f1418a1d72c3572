//! Builds the graph of dependencies among the entries of each folder, and finds its cycles.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::modules::read_crate;
use crate::resolver::{Resolution, Resolver};

/// For each file or folder, the siblings that it depends on and the uses that cause it.
type Graph = BTreeMap<PathBuf, BTreeMap<PathBuf, BTreeSet<String>>>;

/// Entries of one folder that all depend on each other, directly or not.
pub struct Cycle {
    /// Files and folders, relative to the folder of the crate's root file.
    pub members: BTreeSet<PathBuf>,
    explanation: Vec<String>,
}

impl fmt::Display for Cycle {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "  cycle among {:?}", self.members)?;
        for line in &self.explanation {
            writeln!(formatter, "    {line}")?;
        }
        Ok(())
    }
}

/// Returns the cycles in the crate whose `lib.rs` or `main.rs` is `root_file`.
pub fn find_cycles(root_file: &Path) -> Result<Vec<Cycle>> {
    let graph = read_graph(root_file)?;
    let mut groups = BTreeSet::new();
    for entry in graph.keys() {
        let mut members = reachable(&graph, entry);
        members.retain(|other| reachable(&graph, other).contains(entry));
        if !members.is_empty() {
            groups.insert(members);
        }
    }
    Ok(groups.into_iter().map(|members| explain(&graph, members)).collect())
}

fn read_graph(root_file: &Path) -> Result<Graph> {
    let modules = read_crate(root_file)?;
    let root = root_file.parent().unwrap_or(root_file);
    let mut resolver = Resolver::new(&modules);
    let mut graph = Graph::new();
    for (scope, user) in &modules {
        let user_file = user.file.strip_prefix(root)?;
        for meaning in user.mentions.iter().flat_map(|path| resolver.resolve(scope, path)) {
            let Resolution::Item { module, name } = meaning else { continue };
            let defining_file = modules[&module].file.strip_prefix(root)?;
            let Some((from, to)) = siblings(user_file, defining_file) else { continue };
            let cause =
                if from == user_file { name } else { format!("{name} in {}", user_file.display()) };
            graph.entry(from).or_default().entry(to).or_default().insert(cause);
        }
    }
    Ok(graph)
}

/// Cuts two paths after the first component in which they differ, or returns `None` if they are
/// equal. Any cycle of files is also a cycle among the entries of the folder that holds them all.
fn siblings(one: &Path, other: &Path) -> Option<(PathBuf, PathBuf)> {
    let length = one.iter().zip(other).position(|(left, right)| left != right)? + 1;
    Some((one.iter().take(length).collect(), other.iter().take(length).collect()))
}

/// Returns what `start` depends on, directly or not. That includes `start` only if it is in a cycle.
fn reachable(graph: &Graph, start: &Path) -> BTreeSet<PathBuf> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(entry) = pending.pop() {
        for next in graph.get(entry).into_iter().flat_map(BTreeMap::keys) {
            if reached.insert(next.clone()) {
                pending.push(next);
            }
        }
    }
    reached
}

fn explain(graph: &Graph, members: BTreeSet<PathBuf>) -> Cycle {
    let mut explanation = Vec::new();
    for from in &members {
        for (to, causes) in &graph[from] {
            if members.contains(to) {
                let causes = Vec::from_iter(causes.iter().cloned()).join(", ");
                explanation.push(format!("{} -> {}: {causes}", from.display(), to.display()));
            }
        }
    }
    Cycle { members, explanation }
}
