//! The parts of a JSON document that some pattern looks at, under any spelling.

use std::borrow::Cow;

use serde_json::Number;
use smallvec::SmallVec;

use super::Effort;
use super::paths::{Branch, Paths};
use crate::payload::json;

const MAX_DEPTH: usize = 128;
/// An object keeps this many keys for each that the patterns name, however many spellings it has.
const SPELLINGS_KEPT: usize = 4;

/// Dotted keys are opened out into objects. Keys borrow from the patterns where they can.
#[derive(Debug)]
pub(super) enum Node<'p> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Box<str>),
    /// Text where a pattern expects an object, and the JSON that the text seems to hold.
    Encoded(Box<str>, Box<Node<'p>>),
    List(Vec<Node<'p>>),
    Object(Vec<Field<'p>>),
    /// It is damaged, nested too deep, or a number past `f64`.
    Unreadable,
}

pub(super) type Field<'p> = (Cow<'p, str>, Node<'p>);

impl<'p> Node<'p> {
    pub fn fields(&self) -> &[Field<'p>] {
        match self {
            Self::Object(fields) => fields,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.fields().iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Encoded(text, _) => Some(text),
            _ => None,
        }
    }
}

pub(super) struct NodeReader<'a>(pub &'a Effort);

impl NodeReader<'_> {
    /// A body that is no JSON object or array is plain text.
    pub fn body<'p>(&self, body: &[u8], paths: &'p Paths) -> Node<'p> {
        let body = json::without_bom(body);
        if matches!(body.trim_ascii_start().first(), Some(b'{' | b'['))
            && let Ok(node) = self.json(json::text(body).trim_ascii(), paths, 0)
        {
            return node;
        }
        let text = String::from_utf8_lossy(body);
        if is_damaged_json(body) {
            return Node::Encoded(text.into(), Box::new(Node::Unreadable));
        }
        match json::string(text.trim_ascii()).map(|quoted| self.text(quoted, paths, 0)) {
            Some(Node::Encoded(_, inner)) => Node::Encoded(text.into(), inner),
            _ => Node::Text(text.into()),
        }
    }

    /// Fails only if the text is not JSON at all.
    pub fn json<'p>(&self, text: &str, paths: &'p Paths, depth: usize) -> serde_json::Result<Node<'p>> {
        if depth > MAX_DEPTH || !self.0.scan(text.len()) {
            return Ok(Node::Unreadable);
        }
        Ok(match text.as_bytes().first() {
            Some(b'{') => {
                let mut fields = Vec::new();
                json::members(text, |key, value| {
                    self.member(&mut fields, key.get(), value.get(), paths, depth)
                })?;
                fields.shrink_to_fit();
                Node::Object(fields)
            }
            Some(b'[') => {
                let mut elements = Vec::new();
                json::elements(text, |element| {
                    if !self.0.is_spent() {
                        elements.push(self.child(element.get(), paths, depth));
                    }
                })?;
                Node::List(elements)
            }
            _ => match (text, json::string(text)) {
                (_, Some(string)) => self.text(string, paths, depth),
                ("null", _) => Node::Null,
                ("true" | "false", _) => Node::Bool(text == "true"),
                _ => Node::Number(text.parse()?),
            },
        })
    }

    fn child<'p>(&self, text: &str, paths: &'p Paths, depth: usize) -> Node<'p> {
        self.json(text, paths, depth + 1).unwrap_or(Node::Unreadable)
    }

    fn text<'p>(&self, text: Cow<'_, str>, paths: &'p Paths, depth: usize) -> Node<'p> {
        let content = json::trim(&text);
        if !paths.0.is_empty()
            && content.starts_with(['{', '[', '"'])
            && let Ok(inner @ (Node::Object(_) | Node::List(_) | Node::Encoded(..))) =
                self.json(content, paths, depth + 1)
        {
            return Node::Encoded(text.into(), Box::new(inner));
        }
        Node::Text(text.into())
    }

    fn member<'p>(
        &self,
        fields: &mut Vec<Field<'p>>,
        key: &str,
        value: &str,
        paths: &'p Paths,
        depth: usize,
    ) {
        if !self.0.scan(key.len()) {
            return;
        }
        let key = json::string(key).unwrap_or_default();
        let (mut names, mut inner) = (SmallVec::<[Cow<'p, str>; 2]>::new(), paths);
        for part in key.split('.') {
            let Some(Branch { spellings, inner: next }) = inner.find(part) else { return };
            let known = spellings.iter().find(|spelling| *spelling == part);
            names.push(known.map_or_else(|| part.to_owned().into(), |known| known.as_str().into()));
            inner = next;
        }
        let mut value = self.child(value, inner, depth);
        while let Some(name) = names.pop() {
            if names.is_empty() {
                return self.insert(fields, (name, value), paths);
            }
            value = Node::Object(vec![(name, value)]);
        }
    }

    /// `{"a.b": 1}` and `{"a": {"c": 2}}` in one object both end up under `a`.
    fn insert<'p>(&self, fields: &mut Vec<Field<'p>>, (name, value): Field<'p>, paths: &Paths) {
        self.0.spend(fields.len());
        let has_room = matches!(name, Cow::Borrowed(_)) || fields.len() < SPELLINGS_KEPT * paths.0.len();
        match (fields.iter_mut().find(|(existing, _)| *existing == name), value) {
            (Some((_, Node::Object(existing))), Node::Object(more)) => {
                let inner = paths.find(&name).map_or(paths, |branch| &branch.inner);
                more.into_iter().for_each(|field| self.insert(existing, field, inner));
            }
            (Some((_, existing)), value) => *existing = value,
            (None, value) if has_room => fields.push((name, value)),
            (None, _) => {}
        }
    }
}

/// Whether a body that does not parse was meant as JSON: it starts as an object with a quoted key does,
/// or is in gzip or UTF-16.
fn is_damaged_json(body: &[u8]) -> bool {
    if matches!(body, [0x1F, 0x8B, ..] | [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [b'{', 0, ..]) {
        return true;
    }
    // A byte order mark may have been doubled, decoded wrongly or replaced by `?` on its way.
    let is_lead_in = |byte: &&u8| !byte.is_ascii() || matches!(byte, b'[' | b'?');
    let mut marks = body.iter().filter(|byte| !byte.is_ascii_whitespace()).skip_while(is_lead_in);
    matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"' | b'\'' | b'\\')))
}
