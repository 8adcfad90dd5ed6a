//! YAML as a tree that remembers where each value was written. Every scalar stays text, so that
//! `off`, `no` and `0012` mean what their key needs.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError};

const MAX_DEPTH: usize = 16;
/// Aliases count as what they stand for, so a small file cannot unfold without end.
const MAX_NODES: usize = 200_000;

/// Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

#[derive(Debug)]
pub struct Problem {
    pub place: Place,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub place: Place,
    pub value: Value,
    size: usize,
}

#[derive(Clone, Debug)]
pub enum Value {
    Empty,
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// Keys are text, and no two are equal.
    Map(Rc<[(Node, Node)]>),
}

impl Place {
    pub const START: Self = Self { line: 1, column: 1 };

    fn of(marker: &Marker) -> Self {
        Self {
            line: marker.line().max(1),
            column: marker.col() + 1,
        }
    }

    pub fn problem(self, message: impl fmt::Display) -> Problem {
        Problem {
            place: self,
            message: message.to_string(),
        }
    }
}

/// UTF-8 or UTF-16, with any line ends. Other bytes become U+FFFD, which only a comment may hold.
pub fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}');
    text.replace("\r\n", "\n").replace('\r', "\n")
}

pub fn parse(text: &str) -> Result<Node, Problem> {
    // The parser would take a NUL for the end of the file.
    if let Some((before, _)) = text.split_once('\0') {
        let line = before.split('\n').count();
        return Err(Place { line, column: 1 }.problem("this is not a text file: save it as UTF-8"));
    }
    let mut tree = Tree::default();
    for item in Parser::new_from_str(text) {
        let (event, span) = item.map_err(|error| explain(&error, text))?;
        tree.take(event, Place::of(&span.start))?;
    }
    tree.root
        .ok_or_else(|| Place::START.problem("the file is empty: it needs a list of `targets`"))
}

fn explain(error: &ScanError, text: &str) -> Problem {
    let mut place = Place::of(error.marker());
    // The parser blames the value that comes before the tab.
    let mut later = text.lines().skip(place.line - 1);
    if error.info().contains("tab")
        && let Some(lines) = later.position(|line| line.trim_start_matches(' ').starts_with('\t'))
    {
        (place.line, place.column) = (place.line + lines, 1);
    }
    if let Some((before, _)) = text.split_once(":\u{a0}") {
        let column = before
            .rsplit('\n')
            .next()
            .unwrap_or_default()
            .chars()
            .count()
            + 2;
        let line = before.split('\n').count();
        return Place { line, column }.problem("this is a no-break space: use a plain one");
    }
    let line = text.lines().nth(place.line - 1).unwrap_or_default();
    let hint = match line.chars().nth(place.column - 1) {
        _ if line.starts_with("```") => ": remove the Markdown fence",
        _ if line.contains('\t') => ": indent with spaces, not tabs",
        _ if line.contains('\u{a0}') => ": this line has a no-break space, so type it again",
        Some('*' | '%' | '@' | '&' | '`') => {
            ": put quotes around a value that starts with this sign"
        }
        _ => "",
    };
    place.problem(format!("this is not valid YAML ({}){hint}", error.info()))
}

#[derive(Default)]
struct Tree {
    /// The lists and maps that have begun, each with its anchor and its items so far.
    open: Vec<(Place, usize, Vec<Node>)>,
    anchors: HashMap<usize, Node>,
    root: Option<Node>,
}

impl Tree {
    fn take(&mut self, event: Event, place: Place) -> Result<(), Problem> {
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, _) => {
                let plain = style == ScalarStyle::Plain;
                let value = scalar(&text, plain).map_err(|why| place.problem(why))?;
                (
                    Node {
                        place,
                        value,
                        size: 1,
                    },
                    anchor,
                )
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                (
                    node.ok_or_else(|| place.problem("an alias cannot be inside its own anchor"))?,
                    0,
                )
            }
            Event::SequenceStart(..) | Event::MappingStart(..) if self.open.len() == MAX_DEPTH => {
                return Err(place.problem(format!("values nest more than {MAX_DEPTH} deep")));
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                self.open.push((place, anchor, Vec::new()));
                return Ok(());
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some((place, anchor, items)) = self.open.pop() else {
                    return Ok(());
                };
                let size = 1 + items.iter().map(|item| item.size).sum::<usize>();
                if size > MAX_NODES {
                    return Err(place.problem(format!("this has more than {MAX_NODES} values")));
                }
                let value = match event {
                    Event::SequenceEnd => Value::List(items.into()),
                    _ => Value::Map(pairs(&items)?.into()),
                };
                (Node { place, value, size }, anchor)
            }
            _ => return Ok(()),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match (self.open.last_mut(), &node.value) {
            (Some((.., items)), _) => items.push(node),
            (None, Value::Empty) => {}
            (None, _) if self.root.is_none() => self.root = Some(node),
            (None, _) => {
                return Err(node
                    .place
                    .problem("a second document begins: list all targets in one"));
            }
        }
        Ok(())
    }
}

/// What a word processor has put in would make a name that silently matches nothing.
fn scalar(text: &str, plain: bool) -> Result<Value, &'static str> {
    if text.contains('\u{fffd}') {
        Err("this is not UTF-8: save the file in that encoding")
    } else if !plain {
        Ok(Value::Text(text.into()))
    } else if text.starts_with(['“', '”', '„', '‘', '’']) {
        Err("these are typographic quotes: use \" or '")
    } else if text.contains(['\u{200b}', '\u{feff}']) {
        Err("this holds an invisible character: type it again")
    } else if text.trim() != text {
        Err("this has a no-break space at one end: use a plain space")
    } else if matches!(text, "" | "~" | "null") {
        Ok(Value::Empty)
    } else {
        Ok(Value::Text(text.into()))
    }
}

/// A map's own keys, then those that `<<` merges in and that it lacks.
fn pairs(items: &[Node]) -> Result<Vec<(Node, Node)>, Problem> {
    let (mut pairs, mut merged, mut lines) = (Vec::new(), Vec::new(), HashMap::new());
    for [key, value] in items.as_chunks().0 {
        let name = key.text()?;
        if let Some(line) = lines.insert(name, key.place.line) {
            return Err(key
                .place
                .problem(format!("`{name}` is already set on line {line}")));
        }
        match name {
            "<<" => merged.extend(value.items()),
            _ => pairs.push((key.clone(), value.clone())),
        }
    }
    for map in merged {
        for (key, value) in map.entries()? {
            if lines.insert(key.text()?, key.place.line).is_none() {
                pairs.push((key.clone(), value.clone()));
            }
        }
    }
    Ok(pairs)
}

impl Node {
    pub fn text(&self) -> Result<&str, Problem> {
        Err(self.place.problem(match &self.value {
            Value::Text(text) if !text.is_empty() => return Ok(text),
            Value::Text(_) | Value::Empty => "a value is missing",
            Value::List(_) => "one value belongs here, not a list",
            Value::Map(_) => "one value belongs here: put quotes around it if it has `: ` or `{`",
        }))
    }

    /// One value stands for a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::Empty => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> Result<&[(Node, Node)], Problem> {
        match &self.value {
            Value::Empty => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self
                .place
                .problem("`key: value` pairs belong here, with a space after each colon")),
        }
    }
}
