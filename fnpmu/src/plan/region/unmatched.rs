//! Why a region has matched nothing, and what to try.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::syntax::{End, MarkerPattern, Span};
use super::{NotPlanned, Region, markers};
use crate::binary::Object;
use crate::model::Skipped;
use crate::plan::no_match;
use crate::suggest::nearest;
use crate::text::printable;

impl Region {
    /// Explains why the region matches nothing. `objects` are those that were searched, and
    /// `unusable` those that could not be.
    pub fn why_unmatched(&self, objects: &[Arc<Object>], unusable: Vec<&Skipped>) -> String {
        let absent = |end: &End| match end {
            End::Marker(pattern) => {
                let holds = |it: &Arc<Object>| markers::selected(it, pattern).is_ok();
                (!objects.iter().any(holds)).then(|| no_marker(pattern, objects))
            }
            End::Line { file, .. } => no_file(file, objects),
            End::Offset { function, .. } => {
                let holds =
                    |it: &Arc<Object>| function.applies_to(it) && !function.find(it).is_empty();
                (!objects.iter().any(holds))
                    .then(|| no_match(function, objects, unusable.iter().copied()))
            }
            End::Last => None,
        };
        let why = match &self.span {
            Span::Markers(pattern) => Some(no_marker(pattern, objects)),
            Span::Between(ends) => ends.iter().find_map(absent),
        };
        let lacking_end = |object| match self.plan_alone(object) {
            Err(NotPlanned::Absent(why)) => Some(why),
            _ => None,
        };
        let why = why.or_else(|| objects.iter().find_map(lacking_end));
        let why = why.unwrap_or_else(|| "no file that was searched has both its ends".into());
        format!("nothing matches the region {:?}: {why}", self.name)
    }
}

fn no_marker(pattern: &MarkerPattern, objects: &[Arc<Object>]) -> String {
    let all = objects.iter().flat_map(|object| object.markers());
    let all: BTreeSet<String> = all.map(ToString::to_string).collect();
    let near = nearest(&pattern.to_string(), all.iter().map(String::as_str));
    match (&near[..], all.len()) {
        (_, 0) => format!("there is no {pattern}, nor any other marker"),
        ([], _) => format!("there is no {pattern}: `fnpmu list --markers` shows what there is"),
        (near, _) => format!("there is no {pattern}: did you mean {}?", listed(near)),
    }
}

fn listed(names: &[&str]) -> String {
    printable(&names.join(", ")).into_owned()
}

/// Explains why no code comes from a source file. `None` if some object has code from it.
fn no_file(path: &Path, objects: &[Arc<Object>]) -> Option<String> {
    let searches = objects.iter().map(|object| object.source_files(path));
    let searches = searches.collect::<Result<Vec<_>, _>>().ok()?;
    if searches.iter().any(|search| !search.files.is_empty()) {
        return None;
    }
    if let Some(bare) = objects.first().filter(|object| !object.has_line_tables()) {
        return Some(format!(
            "{} has no line tables: build it with -g, or pass --debug-dir with its debug file",
            bare.path().display()
        ));
    }
    let typed = path.file_name().unwrap_or_default().to_string_lossy();
    let names = searches.iter().flat_map(|search| &search.names);
    let mut near = nearest(&typed, names.map(String::as_str));
    near.retain(|name| path != Path::new(name));
    let why = format!("no code comes from {}", path.display());
    Some(match &near[..] {
        [] => why,
        near => format!("{why}: did you mean {}?", listed(near)),
    })
}
