//! Tests the cycle finder on small crates.

use std::fs;

/// Writes a crate of `(path, text)` files, and returns the members of each cycle in it.
fn cycles(files: &[(&str, &str)]) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = directory.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let mut found = Vec::new();
    for cycle in hawser_layout::find_cycles(&directory.path().join("lib.rs")).unwrap() {
        let members: Vec<_> = cycle.members.iter().map(|path| path.to_str().unwrap()).collect();
        found.push(members.join(" "));
    }
    found
}

/// Returns the cycles in a crate where `a.rs` uses `b.rs`, and `b.rs` also contains `code`.
fn cycles_with(code: &str) -> Vec<String> {
    cycles(&[
        ("lib.rs", "mod a; mod b; pub use a::A as Renamed; pub use a::*;"),
        ("a.rs", "pub struct A(crate::b::B); pub fn a() {}"),
        ("b.rs", &format!("pub struct B; {code}")),
    ])
}

#[test]
fn every_way_of_naming_an_item_is_a_dependency() {
    for code in [
        "use crate::a::A;",
        "use super::{a::{A as Other}};",
        "use crate::Renamed;",
        "use crate::A;",
        "use crate::a::*; fn f(_: A) {}",
        "use crate::a::{self}; fn f() { a::A::new(); }",
        "fn f() { crate::a(); }",
        "fn f() { println!(\"{}\", crate::a::A::NAME); }",
        "#[arg(value_parser = crate::a::a)] struct Flags;",
        "pub use crate::a::A; fn f(_: Vec<self::A>) {}",
        "mod inline { use super::super::a::A; }",
        "#[cfg(not(test))] use crate::a::A;",
    ] {
        assert_eq!(cycles_with(code), ["a.rs b.rs"], "{code}");
    }
}

#[test]
fn reexports_test_code_and_other_crates_are_not_dependencies() {
    for code in [
        "pub use crate::a::A;",
        "pub(crate) use crate::a::*;",
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "#[cfg(fuzzing)] mod file_that_is_not_read;",
        "impl B { #[cfg(test)] fn f(_: crate::A) {} }",
        "fn f() { #[cfg(fuzzing)] crate::a(); }",
        "use anyhow::anyhow; use other::A; use crate::a::*; fn f(_: A) { anyhow!(\"\"); }",
        "/// See [`crate::a::A`].\nfn f() {}",
    ] {
        assert!(cycles_with(code).is_empty(), "{code}");
    }
}

#[test]
fn a_child_may_not_use_an_item_of_a_parent_that_uses_it() {
    let found = cycles(&[
        ("lib.rs", "mod parent;"),
        ("parent/mod.rs", "mod child; struct Shared; fn f() { child::g(); }"),
        ("parent/child.rs", "pub fn g(_: super::Shared) {}"),
    ]);
    assert_eq!(found, ["parent/child.rs parent/mod.rs"]);
}

#[test]
fn folders_can_form_a_cycle_although_their_files_do_not() {
    let found = cycles(&[
        ("lib.rs", "mod a; mod b; mod c; fn f(_: c::C) {}"),
        ("a/mod.rs", "pub mod leaf; use crate::b::B;"),
        ("a/leaf.rs", "pub struct Leaf;"),
        ("b/mod.rs", "pub struct B(crate::c::C);"),
        ("c.rs", "pub struct C(crate::a::leaf::Leaf);"),
    ]);
    assert_eq!(found, ["a b c.rs"]);
}
