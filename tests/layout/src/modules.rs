//! Parses a crate into what each of its modules defines, imports and mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::visit::{self, Visit};
use syn::{Attribute, Ident, Item, ItemMod, UseTree, Visibility};

/// The segments of a Rust path, such as `crate::judge::Standing`.
pub(crate) type RustPath = Vec<String>;

/// A crate's modules, each under its path from `crate`.
pub(crate) type Modules = BTreeMap<RustPath, Module>;

#[derive(Default)]
pub(crate) struct Module {
    pub(crate) file: PathBuf,
    pub(crate) definitions: BTreeSet<String>,
    /// Each name that a `use` brings in, with the path that it stands for.
    pub(crate) imports: Vec<(String, RustPath)>,
    /// The paths before each `::*`.
    pub(crate) globs: Vec<RustPath>,
    /// Every path in the module's code and in its private `use` declarations.
    pub(crate) mentions: BTreeSet<RustPath>,
}

pub(crate) fn read_crate(root_file: &Path) -> Result<Modules> {
    let directory = root_file.parent().context("the crate's root is not a file")?;
    let mut modules = Modules::new();
    read_module(&mut modules, vec!["crate".into()], root_file, directory, &parse(root_file)?)?;
    Ok(modules)
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let text = fs::read_to_string(file).with_context(|| format!("reading {}", file.display()))?;
    Ok(syn::parse_file(&text).with_context(|| format!("parsing {}", file.display()))?.items)
}

/// Adds a module and its descendants, whose files are in `directory`.
fn read_module(
    modules: &mut Modules,
    path: RustPath,
    file: &Path,
    directory: &Path,
    items: &[Item],
) -> Result<()> {
    let mut module = Module { file: file.to_owned(), ..Module::default() };
    for item in items {
        match item {
            Item::Mod(child) if !is_test_code(child) => {
                read_child(modules, &path, file, directory, child)?;
            }
            _ => module.visit_item(item),
        }
    }
    modules.insert(path, module);
    Ok(())
}

fn read_child(
    modules: &mut Modules,
    parent: &RustPath,
    parent_file: &Path,
    parent_directory: &Path,
    child: &ItemMod,
) -> Result<()> {
    let path = joined(parent, &child.ident);
    let directory = parent_directory.join(child.ident.to_string());
    if let Some((_, items)) = &child.content {
        return read_module(modules, path, parent_file, &directory, items);
    }
    let mut file = directory.with_extension("rs");
    if !file.exists() {
        file = directory.join("mod.rs");
    }
    read_module(modules, path, &file, &directory, &parse(&file)?)
}

pub(crate) fn joined(path: &[String], name: impl ToString) -> RustPath {
    [path, &[name.to_string()]].concat()
}

/// Returns whether `node` is compiled only for tests or fuzzing.
fn is_test_code(node: &impl ToTokens) -> bool {
    let leading_attributes = |input: ParseStream| {
        let attributes = Attribute::parse_outer(input)?;
        input.parse::<TokenStream>()?;
        Ok(attributes)
    };
    let attributes = leading_attributes.parse2(node.to_token_stream()).unwrap_or_default();
    attributes.iter().any(|attribute| {
        let text = attribute.meta.to_token_stream().to_string().replace(' ', "");
        ["cfg(test)", "cfg(fuzzing)", "cfg(any(test,fuzzing))"].contains(&text.as_str())
    })
}

fn defined_name(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree, visibility: &Visibility) {
        let (name, path) = match tree {
            UseTree::Path(step) => {
                return self.add_use(&joined(prefix, &step.ident), &step.tree, visibility);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(prefix, tree, visibility);
                }
                return;
            }
            UseTree::Glob(_) => return self.globs.push(prefix.to_vec()),
            UseTree::Name(leaf) if leaf.ident == "self" => {
                (prefix.last().cloned().unwrap_or_default(), joined(prefix, "self"))
            }
            UseTree::Name(leaf) => (leaf.ident.to_string(), joined(prefix, &leaf.ident)),
            UseTree::Rename(leaf) => (leaf.rename.to_string(), joined(prefix, &leaf.ident)),
        };
        if matches!(visibility, Visibility::Inherited) {
            self.mentions.insert(path.clone());
        }
        self.imports.push((name, path));
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        if is_test_code(item) {
            return;
        }
        self.definitions.extend(defined_name(item).map(Ident::to_string));
        match item {
            Item::Use(import) => self.add_use(&[], &import.tree, &import.vis),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item(&mut self, item: &syn::ImplItem) {
        if !is_test_code(item) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_field(&mut self, field: &syn::Field) {
        if !is_test_code(field) {
            visit::visit_field(self, field);
        }
    }

    fn visit_stmt(&mut self, statement: &syn::Stmt) {
        if !is_test_code(statement) {
            visit::visit_stmt(self, statement);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.insert(path.segments.iter().map(|step| step.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// The arguments of macros and attributes are not parsed, so this picks the paths out of them.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let mut path = RustPath::new();
        let mut punctuation = String::new();
        for token in tokens.clone() {
            match token {
                TokenTree::Punct(mark) => {
                    punctuation.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if punctuation == "::" => path.push(name.to_string()),
                // A name after a dot is a field or a method.
                TokenTree::Ident(_) if punctuation == "." => {}
                TokenTree::Ident(name) => {
                    self.mentions.insert(path);
                    path = vec![name.to_string()];
                }
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Literal(_) => {}
            }
            punctuation.clear();
        }
        self.mentions.insert(path);
    }
}
