//! Why a pattern has matched nothing, and what to try.

use std::sync::Arc;

use itertools::Itertools;

use super::selection::may_be_only_inlined;
use crate::binary::{InlinedSearch, Object, Pattern, nearest_names, perf_map_advice};
use crate::model::{SkipKind, Skipped};
use crate::text::printable;

/// Explains why `pattern` matches nothing. `objects` are those that were searched, and `unusable`
/// those that could not be.
pub fn no_match<'a>(
    pattern: &Pattern,
    objects: &[Arc<Object>],
    unusable: impl IntoIterator<Item = &'a Skipped>,
) -> String {
    let lines = explanation(pattern, objects, unusable);
    lines.iter().map(|line| printable(line)).join("\n  ")
}

/// Returns the label of an inlined function that `pattern` selects, or else why the DWARF cannot tell.
pub(super) fn only_inlined(pattern: &Pattern, object: &Object) -> Result<Option<String>, String> {
    if !may_be_only_inlined(pattern, object) {
        return Ok(None);
    }
    let search = InlinedSearch::new(object, [pattern].into_iter()).map_err(|it| it.to_string())?;
    match (search.find(pattern, &[]).pop(), search.gap()) {
        (None, Some(gap)) => Err(format!("{} has {gap}", object.path().display())),
        (found, _) => Ok(found.map(|it| it.label)),
    }
}

fn no_dwarf(object: &Object) -> Option<String> {
    (!object.has_line_tables() && object.go().is_none()).then(|| {
        format!(
            "If it is inlined everywhere, only DWARF shows it, and {} has none: build with -g, or \
             with `debug = true` in Cargo",
            object.label()
        )
    })
}

/// Lists the functions of several Go packages that `pattern` is short for.
fn ambiguity(pattern: &Pattern, mut names: Vec<String>) -> Vec<String> {
    const SHOWN: usize = 20;
    let heading = format!(
        "{:?} matches in {} Go packages: give more of the import path, as in",
        pattern.to_string(),
        names.len()
    );
    let more = names.split_off(names.len().min(SHOWN)).len();
    names.extend((more > 0).then(|| format!("and {more} more")));
    names.insert(0, heading);
    names
}

fn explanation<'a>(
    pattern: &Pattern,
    objects: &[Arc<Object>],
    unusable: impl IntoIterator<Item = &'a Skipped>,
) -> Vec<String> {
    let searched: Vec<_> = objects
        .iter()
        .filter(|object| pattern.applies_to(object))
        .cloned()
        .collect();
    let completions = Vec::from_iter(searched.iter().flat_map(|it| pattern.go_completions(it)));
    if !completions.is_empty() {
        return ambiguity(pattern, completions);
    }
    let mut lines = vec![format!("no function matches {:?}", pattern.to_string())];
    for object in &searched {
        match only_inlined(pattern, object) {
            Ok(None) => {}
            Ok(Some(label)) => {
                let fix = "remove --no-inlined, or `inlined: false` from the configuration";
                lines.push(format!("{label} is inlined everywhere: {fix}"));
                return lines;
            }
            Err(why) => lines.push(format!("It may be inlined everywhere, but {why}")),
        }
    }
    let near = nearest_names(pattern, &searched);
    if searched.is_empty() && !objects.is_empty() {
        let labels: Vec<&str> = objects
            .iter()
            .take(12)
            .map(|object| object.label())
            .collect();
        lines[0] += &format!(": that object is not among {}", labels.join(", "));
    } else if !near.is_empty() {
        lines[0] += &format!(": did you mean {}?", near.join(", "));
    }
    let mut labels = searched.iter().map(|object| object.label());
    if let Some(runtime) = labels.find(|label| perf_map_advice(label).is_some()) {
        lines.push(format!(
            "Code that {runtime} interprets or compiles as it runs cannot be counted: \
             `fnpmu hunt` ranks it from samples"
        ));
    }
    // Nearly every library is stripped, so only the program gets the hint. It comes after wrappers.
    let program = searched.iter().rfind(|object| object.is_executable());
    let program = program.or(searched.first());
    lines.extend(
        program.and_then(|object| object.missing_names_hint().or_else(|| no_dwarf(object))),
    );
    for object in unusable
        .into_iter()
        .filter(|skipped| skipped.is_whole_file())
        // A process that cannot be inspected may have any object.
        .filter(|skipped| {
            skipped.kind == SkipKind::Denied || pattern.may_apply_to(skipped.object.as_ref())
        })
        .take(3)
    {
        lines.push(object.reason.clone());
    }
    lines
}
