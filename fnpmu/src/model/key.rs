//! What tells one function's row from all others, from one snapshot or report to the next.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use super::{Function, FunctionReport};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionKey<'a> {
    pub target: &'a str,
    /// The object's short name in a snapshot, and its path in a report.
    pub object: &'a str,
    pub function: &'a str,
    pub labels: &'a BTreeMap<String, String>,
}

/// A copy of a [`FunctionKey`], for maps that outlive the snapshot.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct OwnedKey([String; 3], BTreeMap<String, String>);

impl FunctionKey<'_> {
    pub fn owned(self) -> OwnedKey {
        let names = [self.target, self.object, self.function];
        OwnedKey(names.map(String::from), self.labels.clone())
    }
}

impl Function {
    /// The object's name in tables.
    pub fn shown_object(&self) -> &str {
        self.started_as.as_deref().unwrap_or(&self.object)
    }

    /// The object's path, after the name by which it was started if that is another.
    pub fn shown_path(&self) -> String {
        shown_path(&self.path, self.started_as.as_deref())
    }

    pub fn key(&self) -> FunctionKey<'_> {
        FunctionKey {
            target: &self.target,
            object: &self.object,
            function: &self.function,
            labels: &self.labels,
        }
    }
}

impl FunctionReport {
    /// The object's name in tables.
    pub fn shown_object(&self) -> &str {
        self.started_as
            .as_deref()
            .unwrap_or(file_name(&self.object))
    }

    /// The object's path, after the name by which it was started if that is another.
    pub fn shown_path(&self) -> String {
        shown_path(&self.object, self.started_as.as_deref())
    }

    pub fn key(&self) -> FunctionKey<'_> {
        FunctionKey {
            target: &self.target,
            object: &self.object,
            function: &self.function,
            labels: &self.labels,
        }
    }
}

fn shown_path(path: &str, started_as: Option<&str>) -> String {
    started_as.map_or_else(|| path.to_owned(), |name| format!("{name} ({path})"))
}

/// Appends `more` to `items`, except that an item whose key is already there is merged into that.
pub fn merge_by_key<T, K: Eq + Hash>(
    items: &mut Vec<T>,
    more: Vec<T>,
    key: impl Fn(&T) -> K,
    merge: impl Fn(&mut T, T),
) {
    let mut indices: HashMap<K, usize> = items.iter().map(&key).zip(0..).collect();
    for item in more {
        let index = *indices.entry(key(&item)).or_insert(items.len());
        match items.get_mut(index) {
            Some(known) => merge(known, item),
            None => items.push(item),
        }
    }
}

/// The last component of an object's or a source file's path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
