//! The notes under a table: those that change how to read it, and the details that `-v` adds.

use itertools::Itertools;

use crate::text::paragraph;
use crate::text::units::{count, counted};

const MAX_NAMES: usize = 4;

#[derive(Default)]
pub struct Notes {
    main: Vec<String>,
    details: Vec<String>,
}

impl Notes {
    pub fn extend(&mut self, notes: impl IntoIterator<Item = String>) {
        self.main.extend(notes);
    }

    pub fn detail(&mut self, notes: impl IntoIterator<Item = String>) {
        self.details.extend(notes);
    }

    pub fn append(&mut self, other: Self) {
        self.extend(other.main);
        self.detail(other.details);
    }

    /// Makes details of the notes but those that `is_main`.
    pub fn keeping(mut self, is_main: fn(&str) -> bool) -> Self {
        self.details
            .extend(self.main.extract_if(.., |it| !is_main(it)));
        self
    }

    /// For a page that has room for them all.
    pub fn all(self) -> Vec<String> {
        [self.main, self.details].concat()
    }

    /// The notes as lines of at most `width` columns, unless there are none.
    pub fn block(mut self, width: usize, is_verbose: bool) -> Option<String> {
        // A single detail takes no more room than saying that there is one.
        if !is_verbose && self.details.len() > 1 {
            let hidden = counted(self.details.drain(..).len() as u64, "more note");
            self.main.push(format!("-v shows {hidden}."));
        }
        let notes = self.all();
        (!notes.is_empty()).then(|| notes.iter().map(|it| paragraph(it, width, "  ")).collect())
    }
}

/// Joins the first few of `names`, and counts the rest.
pub fn list(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(MAX_NAMES) as u64;
    let names = names.take(MAX_NAMES).join(", ");
    match more {
        0 => names,
        _ => format!("{names} and {} more", count(more)),
    }
}
