//! The `[OBJECT:]PATTERN` of the `--function` flag.

use std::fmt;
use std::path::Path;

use super::Object;
use crate::error::Usage;

/// Selects functions by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    typed: String,
    object: Option<String>,
    pub(super) name: String,
}

impl Pattern {
    pub fn parse(typed: &str) -> Result<Pattern, Usage> {
        let (object, name) = match typed.split_once(':') {
            Some((object, name)) if !name.starts_with(':') => (Some(object.to_owned()), name),
            _ => (None, typed),
        };
        if name.is_empty() {
            return Err(Usage(format!("`{typed}` names no function")));
        }
        Ok(Pattern {
            typed: typed.to_owned(),
            object,
            name: name.to_owned(),
        })
    }

    /// OBJECT, when it is a path.
    pub fn object_path(&self) -> Option<&Path> {
        let object = self.object.as_deref()?;
        object.contains('/').then(|| Path::new(object))
    }

    /// Whether OBJECT, if there is one, names this file.
    pub fn applies_to(&self, object: &Object) -> bool {
        match (self.object_path(), &self.object) {
            (Some(path), _) => path == object.path(),
            (None, Some(name)) => (object.label().strip_prefix(name))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(".so")),
            (None, None) => true,
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}
