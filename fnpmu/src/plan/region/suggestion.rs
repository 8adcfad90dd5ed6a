//! The region that measures a function whose calls were inlined.

use std::path::PathBuf;
use std::sync::Arc;

use super::Region;
use crate::binary::{Inlined, Object};

/// A region that has been planned, or why there is none.
pub struct Suggestion {
    pub region: Option<String>,
    /// A sentence or two for the user.
    pub advice: String,
}

/// Suggests a region for an inlined function. `None` if the DWARF does not say where the function
/// is declared. This loads the DWARF twice.
pub fn suggest_region(object: &Arc<Object>, function: &Inlined) -> Option<Suggestion> {
    let declared = object.declaration_of(function)?;
    let parts: Vec<_> = declared.path.components().collect();
    let starts = (0..parts.len()).rev().take(8);
    let mut endings = starts.map(|from| PathBuf::from_iter(&parts[from..]));
    let file = endings.find(|it| object.source_files(it).is_ok_and(|it| it.files.len() <= 1))?;
    let name = function.label.replace('=', "_eq");
    let text = format!("{name}={}:{}..end", file.display(), declared.line);
    let planned = Region::parse(&text).ok()?.plan_alone(object).ok()?;
    Some(match planned.bounds {
        Ok(_) => {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "_=:./-+".contains(it);
            let word = match text.chars().all(is_plain) {
                true => text.clone(),
                false => format!("'{}'", text.replace('\'', r"'\''")),
            };
            let notes = planned.notes.iter().map(|note| format!("\n    {note}"));
            Suggestion {
                advice: format!(
                    "To count its inlined calls, use --region {word}{}",
                    notes.collect::<String>()
                ),
                region: Some(text),
            }
        }
        Err(skip) => Suggestion {
            region: None,
            advice: format!("No region measures its inlined calls: {}.", skip.reason),
        },
    })
}
