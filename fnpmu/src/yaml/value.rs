//! The type of a field in a configuration's serde structs.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::{Position, Problem, scalars};

/// The value of a key, with its position. A mapping is read as the struct `M`.
///
/// It does what `Option`, `String` and `Vec` cannot. A key with no value differs from an absent
/// key, one value can stand for a list, and `off` or `0x10` stays text until its key parses it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Value<M = AnyMapping> {
    pub position: Position,
    content: Content<M>,
}

/// A mapping whose keys the user chooses, in the order of the file.
pub type Pairs = BTreeMap<Value, Value>;

/// Skips a mapping that stands where none belongs.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct AnyMapping {}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Content<M> {
    Absent,
    Empty,
    Text(String),
    List(Vec<Value<M>>),
    Mapping(Box<M>),
}

impl<M> Default for Value<M> {
    fn default() -> Self {
        Self {
            position: Position::START,
            content: Content::Absent,
        }
    }
}

impl<M> Value<M> {
    /// Returns this value, unless its key is absent.
    pub fn given(&self) -> Option<&Self> {
        (!matches!(self.content, Content::Absent)).then_some(self)
    }

    /// Returns this value, unless it is absent, null, `""` or `[]`.
    pub fn filled(&self) -> Option<&Self> {
        let is_blank = matches!(&self.content, Content::Text(text) if text.is_empty());
        (!is_blank && !self.items().is_empty()).then_some(self)
    }

    pub fn problem(&self, message: impl Display) -> Problem {
        self.position.problem(message)
    }

    /// Returns the text of a scalar that is not empty.
    pub fn text(&self) -> Result<&str, Problem> {
        Err(self.problem(match &self.content {
            Content::Text(text) if !text.is_empty() => return Ok(text),
            Content::List(_) => "one value belongs here, not a list",
            Content::Mapping(_) => {
                "one value belongs here: put quotes around it if it has `: ` or `{`"
            }
            _ => "a value is missing",
        }))
    }

    /// Parses the text of a scalar. An error of `parse` gets this value's position.
    pub fn parse<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Problem> {
        parse(self.text()?).map_err(|why| self.problem(why))
    }

    /// Works like [`Self::parse`], but returns `None` for an absent key.
    pub fn optional<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        self.given().map(|value| value.parse(parse)).transpose()
    }

    /// Returns the items of a list. One value stands for a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::Absent | Content::Empty => &[],
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the struct of a mapping, or `None` for an absent or empty value.
    pub fn mapping(&self) -> Result<Option<&M>, Problem> {
        match &self.content {
            Content::Absent | Content::Empty => Ok(None),
            Content::Mapping(mapping) => Ok(Some(mapping)),
            _ => Err(self.problem("`key: value` pairs belong here, with a space after each colon")),
        }
    }
}

/// Parses the booleans of YAML 1.1, in any case.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(format!("`{text}` is neither true nor false")),
    }
}

impl<'de, M: Deserialize<'de>> Deserialize<'de> for Value<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::<Content<M>>::deserialize(deserializer)?;
        let content = match value {
            Content::Empty => scalars::text_at(defined).map_or(Content::Empty, Content::Text),
            collection => collection,
        };
        let position = Position::of(defined);
        Ok(Self { position, content })
    }
}

impl<'de, M: Deserialize<'de>> Deserialize<'de> for Content<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor(PhantomData))
    }
}

/// Reads every scalar as `Empty`. `Value::deserialize` then fills in the text as it was written.
struct ContentVisitor<M>(PhantomData<M>);

macro_rules! visit_as_empty {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E: de::Error>(self $(, _: $type)?) -> Result<Content<M>, E> {
            Ok(Content::Empty)
        }
    )*};
}

impl<'de, M: Deserialize<'de>> Visitor<'de> for ContentVisitor<M> {
    type Value = Content<M>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any value")
    }

    visit_as_empty! { visit_unit(), visit_str(&str), visit_bool(bool), visit_f64(f64) }
    visit_as_empty! { visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128) }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Content<M>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, pairs: A) -> Result<Content<M>, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(pairs)).map(Content::Mapping)
    }
}
