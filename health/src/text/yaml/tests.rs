//! The expected values are those of Go's `yaml.v2` 2.4.0.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{deserialize, entries};

#[test]
fn a_document_has_the_value_that_go_gives_it() {
    for (text, expected) in [
        ("a: \"b\"# c", json!("b")),
        ("a: [1]# c", json!([1])),
        ("a: |# c\n  x\n", json!("x\n")),
        ("a:\tb", json!("b")),
        ("a: [\n\tb,\n\tc\n]", json!(["b", "c"])),
        ("a: {\n\t\"b\": 1\n}", json!({"b": 1})),
        ("a: \"b\n\tc\"", json!("b c")),
        ("a: \"\\'\"", json!("'")),
        ("a: b\u{2028}c: d", json!("b")),
        ("a: 1\na: 2", json!(2)),
        ("a: {b: 1}\na: {c: 2}", json!({"c": 2})),
        ("x: &x {b: 1}\na:\n  <<: *x\n  b: 2", json!({"b": 2})),
        ("x: &x {b: 1}\na:\n  b: 2\n  <<: *x", json!({"b": 1})),
        ("x: &x {b: 1}\nz: &z {b: 2}\na: {<<: [*x, *z]}", json!({"b": 1})),
        ("a: 1\n---\n", json!(1)),
        ("a: 1\n---\n[ \"", json!(1)),
        ("%YAML 1.1\n---\na: 1", json!(1)),
        ("a: [y, Off, tRue, ~, 'yes']", json!([true, false, "tRue", null, "yes"])),
        ("a: [0644, 08, 0b11, -0x1f, 1_000, 1e3]", json!([420, 8, 3, -31, 1000, 1000])),
        ("a: [!!str 1, !x 1, !!int \"1\", !!binary aGk=]", json!(["1", "1", 1, "hi"])),
        ("a: !!python/object:x {b: 1}", json!({"b": 1})),
    ] {
        let value: Value = deserialize(text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        assert_eq!(value["a"], expected, "{text:?}");
    }
}

#[test]
fn what_go_refuses_is_named_by_its_line_and_never_quoted() {
    for text in ["a: 1\nb: hunter2", "a:\n\t- hunter2", "a: 1\nb: \"\\q\"", "a: 1\nb: &x [*x]"] {
        let error = deserialize::<BTreeMap<String, u8>>(text).unwrap_err().to_string();
        assert!(error.starts_with("at line 2 ") && !error.contains("hunter2"), "{text:?}: {error}");
    }
}

#[test]
fn entries_keep_their_order_and_repeats_and_take_nothing_from_a_merge() {
    let entries = entries("b: 1\na: 2\n<<: {a: 3}\nb: 4\n", |key| key != "<<").unwrap();
    let keys: Vec<_> = entries.iter().map(|entry| (entry.key.as_str(), entry.line)).collect();
    assert_eq!(keys, [("b", 1), ("a", 2), ("b", 4)]);
}
