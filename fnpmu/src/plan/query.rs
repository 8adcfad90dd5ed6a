//! One thing that the user asked to measure: a pattern or a region. It matches code, or waits for
//! code to be loaded.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::unmatched::only_inlined;
use super::{Region, Request, no_match};
use crate::binary::{Object, Pattern};
use crate::model::Skipped;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Query<'a> {
    Function(&'a Pattern),
    Region(&'a Region),
}

impl Request {
    /// The patterns and then the regions, in the order of [`super::Plan::matches`].
    pub fn queries(&self) -> impl Iterator<Item = Query<'_>> + Clone {
        self.patterns
            .iter()
            .map(Query::Function)
            .chain(self.regions.iter().map(Query::Region))
    }
}

impl<'a> Query<'a> {
    /// The patterns in the query, which may name an object and need symbols.
    pub fn patterns(self) -> Vec<&'a Pattern> {
        match self {
            Query::Function(pattern) => vec![pattern],
            Query::Region(region) => region.functions().collect(),
        }
    }

    /// Whether the query may match in a file that cannot be read, judging by the name of the file.
    pub fn may_apply_to(self, file: &Path) -> bool {
        self.patterns().iter().all(|it| it.may_apply_to(file))
    }

    pub fn has_object(self) -> bool {
        self.patterns().iter().any(|it| it.has_object())
    }

    /// Whether it selects anything in `object`. With `inlined`, inlined copies count.
    pub fn is_in(self, object: &Arc<Object>, inlined: bool) -> bool {
        match self {
            Query::Function(pattern) => {
                pattern.applies_to(object)
                    && (!pattern.find(object).is_empty()
                        || inlined && only_inlined(pattern, object).is_ok_and(|it| it.is_some()))
            }
            Query::Region(region) => region.is_in(object),
        }
    }

    /// Explains why the query matches nothing in `objects`. The `unusable` files could not be
    /// searched.
    pub fn why_unmatched<'s>(
        self,
        objects: &[Arc<Object>],
        unusable: impl IntoIterator<Item = &'s Skipped>,
    ) -> String {
        match self {
            Query::Function(pattern) => no_match(pattern, objects, unusable),
            Query::Region(region) => region.why_unmatched(objects, unusable.into_iter().collect()),
        }
    }
}

impl fmt::Display for Query<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Query::Function(pattern) => pattern.fmt(f),
            Query::Region(region) => region.fmt(f),
        }
    }
}
