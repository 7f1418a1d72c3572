//! Builds the tree of a text's first document from the parser's events, within the limits.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;
use serde_saphyr::granit_parser::{
    self, ErrorKind, Event, Parser, ScalarStyle, ScanError, StructureStyle, Tag,
};

use super::error::{Cause, DEPTH_MAX, NODES_MAX, TEXT_MIB_MAX, YamlError};
use super::node::{Content, Node};
use super::{repair, scalar};

/// Each repair costs another pass over the text, so the passes together have a limit.
const REPAIR_MIB_MAX: usize = 16;
/// These end a line in YAML 1.1.
const UNICODE_LINE_BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

pub(super) fn load(text: &str) -> Result<Rc<Node>, YamlError> {
    let mut text = Cow::Borrowed(text);
    if text.contains(UNICODE_LINE_BREAKS) {
        text = Cow::Owned(text.replace(UNICODE_LINE_BREAKS, "\n"));
    }
    let mut bytes_parsed = 0;
    loop {
        let mut loader = Loader::default();
        let error = match loader.first_document(&text) {
            Ok(root) => return Ok(root),
            Err(LoadError::Refused(error)) => return Err(error),
            Err(LoadError::Syntax(error)) => error,
        };
        bytes_parsed += text.len();
        let is_in_flow = loader.open.last().is_some_and(|collection| collection.is_flow);
        match repair::repaired(&text, &error, is_in_flow) {
            Some(repaired) if bytes_parsed <= REPAIR_MIB_MAX << 20 => text = Cow::Owned(repaired),
            _ => return Err(syntax_error(&text, &error)),
        }
    }
}

fn syntax_error(text: &str, error: &ScanError) -> YamlError {
    let line = error.marker().line();
    if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
        return YamlError::at(line, Cause::TooDeep);
    }
    // If a line begins with a tab, the parser reports the value on the line before it.
    let is_before_tab = text.lines().nth(line).is_some_and(|next| next.starts_with('\t'));
    YamlError::at(if is_before_tab { line + 1 } else { line }, Cause::Malformed)
}

enum LoadError {
    Syntax(ScanError),
    Refused(YamlError),
}

/// How much a node holds when its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

/// A sequence or mapping whose end has not been read yet.
struct OpenCollection {
    line: usize,
    anchor_id: usize,
    is_flow: bool,
    children: Vec<Rc<Node>>,
    size: Size,
}

#[derive(Default)]
struct Loader {
    open: Vec<OpenCollection>,
    anchors: BTreeMap<usize, (Rc<Node>, Size)>,
    total: Size,
}

impl Loader {
    /// Nothing after the document's outermost node is read, as in Go.
    fn first_document(&mut self, text: &str) -> Result<Rc<Node>, LoadError> {
        let options = granit_parser::options! {
            emit_comments: false,
            bom_inside_document_as_content: true,
            block_scalar_eof_without_line_feed: true,
            block_scalar_indent_at_least_one: true,
        };
        for parsed in Parser::new_from_str_with_options(text, options) {
            let (event, span) = parsed.map_err(LoadError::Syntax)?;
            let line = span.start.line();
            match self.on_event(event, line) {
                Ok(Some(root)) => return Ok(root),
                Ok(None) => {}
                Err(cause) => return Err(LoadError::Refused(YamlError::at(line, cause))),
            }
        }
        let content =
            Content::Scalar { text: String::new(), value: Value::Null, is_merge_key: false };
        Ok(Rc::new(Node { line: 1, content }))
    }

    /// Returns the outermost node once it is complete.
    fn on_event(&mut self, event: Event<'_>, line: usize) -> Result<Option<Rc<Node>>, Cause> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let size = Size { nodes: 1, bytes: value.len(), depth: 0 };
                self.count(size)?;
                let content = scalar_content(value.into_owned(), style, tag.as_deref());
                Ok(self.add(Rc::new(Node { line, content }), size, anchor_id))
            }
            Event::Alias { anchor_id, .. } => {
                // An anchor is missing here if its node contains the alias.
                let (node, size) = self.anchors.get(&anchor_id).cloned().ok_or(Cause::Malformed)?;
                self.count(size)?;
                Ok(self.add(node, size, 0))
            }
            Event::SequenceStart { anchor_id, style, .. }
            | Event::MappingStart { anchor_id, style, .. } => {
                let size = Size { nodes: 1, bytes: 0, depth: 1 };
                self.count(size)?;
                let is_flow = matches!(style, StructureStyle::Flow);
                let children = Vec::new();
                self.open.push(OpenCollection { line, anchor_id, is_flow, children, size });
                Ok(None)
            }
            Event::SequenceEnd { .. } => self.close(Content::Sequence),
            Event::MappingEnd { .. } => self.close(|children| {
                let pairs = children.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone()));
                Content::Mapping(pairs.collect())
            }),
            _ => Ok(None),
        }
    }

    fn close(&mut self, content: fn(Vec<Rc<Node>>) -> Content) -> Result<Option<Rc<Node>>, Cause> {
        let OpenCollection { line, anchor_id, children, size, .. } =
            self.open.pop().ok_or(Cause::Malformed)?;
        Ok(self.add(Rc::new(Node { line, content: content(children) }), size, anchor_id))
    }

    fn count(&mut self, size: Size) -> Result<(), Cause> {
        self.total.nodes += size.nodes;
        self.total.bytes += size.bytes;
        if self.total.nodes > NODES_MAX || self.total.bytes > TEXT_MIB_MAX << 20 {
            return Err(Cause::TooLarge);
        }
        if self.open.len() + size.depth > DEPTH_MAX {
            return Err(Cause::TooDeep);
        }
        Ok(())
    }

    /// Adds a complete node to its parent, or returns it if it has none. The parser gives a node
    /// without an anchor the ID 0.
    fn add(&mut self, node: Rc<Node>, size: Size, anchor_id: usize) -> Option<Rc<Node>> {
        if anchor_id != 0 {
            self.anchors.insert(anchor_id, (Rc::clone(&node), size));
        }
        let Some(parent) = self.open.last_mut() else { return Some(node) };
        parent.children.push(node);
        parent.size.nodes += size.nodes;
        parent.size.bytes += size.bytes;
        parent.size.depth = parent.size.depth.max(size.depth + 1);
        None
    }
}

fn scalar_content(mut text: String, style: ScalarStyle, tag: Option<&Tag>) -> Content {
    let is_plain = matches!(style, ScalarStyle::Plain { .. });
    let tag_name = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default());
    let tag_name = tag_name.as_deref();
    let value = scalar::resolve(&text, is_plain, tag_name);
    let is_merge_key = text == "<<" && tag_name.map_or(is_plain, |name| name == "merge");
    // A string's text is in its value, and a file may hold megabytes of certificates.
    if value.is_string() {
        text = String::new();
    }
    Content::Scalar { text, value, is_merge_key }
}
