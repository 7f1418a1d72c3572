//! Follows a path through imports and re-exports to the module that defines its item.

use crate::modules::{Modules, RustPath, joined};

pub(crate) enum Resolution {
    Module(RustPath),
    Item { module: RustPath, name: String },
}

pub(crate) struct Resolver<'a> {
    modules: &'a Modules,
    /// The imports being followed. Without it, `use anyhow::anyhow` would be followed forever.
    in_progress: Vec<RustPath>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(modules: &'a Modules) -> Self {
        Self { modules, in_progress: Vec::new() }
    }

    /// Returns everything in this crate that `path` can mean in the module `scope`. There can be
    /// two meanings, because a function may have the same name as a module.
    pub(crate) fn resolve(&mut self, scope: &RustPath, path: &[String]) -> Vec<Resolution> {
        let Some((name, rest)) = path.split_first() else {
            return vec![Resolution::Module(scope.clone())];
        };
        let mut meanings = self.look_up(scope, name);
        if rest.is_empty() {
            return meanings;
        }
        for meaning in &meanings {
            if let Resolution::Module(module) = meaning {
                return self.resolve(module, rest);
            }
        }
        // The rest names a variant or an associated item, so the name must be a type's. A name in
        // lower case is another crate's, even if a function here has the same name.
        if !name.starts_with(char::is_uppercase) {
            meanings.clear();
        }
        meanings
    }

    fn look_up(&mut self, scope: &RustPath, name: &str) -> Vec<Resolution> {
        match name {
            "crate" => return vec![Resolution::Module(scope[..1].to_vec())],
            "super" => return vec![Resolution::Module(scope[..scope.len() - 1].to_vec())],
            "self" => return vec![Resolution::Module(scope.clone())],
            _ => {}
        }
        let mut meanings = Vec::new();
        let full_path = joined(scope, name);
        let module = &self.modules[scope];
        if self.modules.contains_key(&full_path) {
            meanings.push(Resolution::Module(full_path.clone()));
        }
        if module.definitions.contains(name) {
            meanings.push(Resolution::Item { module: scope.clone(), name: name.to_owned() });
        }
        if self.in_progress.contains(&full_path) {
            return meanings;
        }

        self.in_progress.push(full_path);
        let mut is_imported = false;
        for (_, path) in module.imports.iter().filter(|(imported, _)| imported == name) {
            is_imported = true;
            meanings.extend(self.resolve(scope, path));
        }
        if !is_imported && !module.definitions.contains(name) {
            for glob in &module.globs {
                for source in self.resolve(scope, glob) {
                    if let Resolution::Module(source) = source {
                        meanings.extend(self.look_up(&source, name));
                    }
                }
            }
        }
        self.in_progress.pop();
        meanings
    }
}
