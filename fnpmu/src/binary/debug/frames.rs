//! The inlined calls that are under way at an address.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use super::declared::Declarations;
use super::dwarf::{self, Pass};
use super::entries::Unit;
use super::inlines::call_of;
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, Object, limits};

/// Every inlined call of an object.
#[derive(Default)]
pub struct InlinedCalls {
    calls: Vec<Call>,
    /// From each address on, the innermost call. It is sorted.
    innermost: Vec<(u64, Option<u32>)>,
}

struct Call {
    /// As DWARF has it, and so mangled in most languages.
    name: Arc<str>,
    file: Option<Arc<str>>,
    line: u32,
    outer: Option<u32>,
}

pub struct InlinedFrame {
    pub function: String,
    /// The `file:line` of its call.
    pub called_at: Option<String>,
}

impl Object {
    /// Returns the inlined calls at `address`, innermost first. The first use reads all DWARF.
    pub fn inlined_at(&self, address: LinkAddress) -> Vec<InlinedFrame> {
        let all = self.debug.calls.get_or_init(|| {
            let read = dwarf::read(self, InlinedCalls::read);
            let warn = |error| tracing::warn!("stacks lack their inlined frames: {error}");
            read.map_err(warn).unwrap_or_default()
        });
        let before = &all.innermost[..all.innermost.partition_point(|it| it.0 <= address.0)];
        let call = |index: Option<u32>| Some(&all.calls[index? as usize]);
        let first = before.last().and_then(|it| call(it.1));
        let frame = |call: &Call| InlinedFrame {
            function: crate::binary::names::readable(&call.name),
            called_at: call
                .file
                .as_ref()
                .map(|file| format!("{file}:{}", call.line)),
        };
        std::iter::successors(first, |it| call(it.outer))
            .map(frame)
            .collect()
    }
}

#[derive(Default)]
struct Scan {
    calls: Vec<Call>,
    code: Vec<(Range<u64>, u32)>,
    bytes: u64,
}

impl InlinedCalls {
    fn read<'a>(pass: &'a Pass<'a>) -> Result<Self, Flaw> {
        let (mut scan, mut declarations) = (Scan::default(), Declarations::new(pass)?);
        pass.for_each_unit(|unit| {
            unit.with_entries(&mut declarations, |unit, declarations| {
                scan.add_unit(unit, declarations)
            })
        })?;
        Ok(Self {
            innermost: flatten(scan.code),
            calls: scan.calls,
        })
    }
}

impl Scan {
    fn add_unit<'a>(
        &mut self,
        unit: &Unit<'a>,
        declarations: &mut Declarations<'a>,
    ) -> Result<(), Flaw> {
        let language = unit.language()?;
        let (mut functions, mut files) = (HashMap::new(), HashMap::new());
        // The context is the innermost call around an entry's children.
        unit.for_each_function(|entry, ancestors: &[Option<u32>]| {
            if entry.tag() == gimli::DW_TAG_subprogram {
                return Ok(None);
            }
            let outer = ancestors.last().copied().flatten();
            let code = unit.code_of(entry)?;
            let origin = unit.reference(entry, gimli::DW_AT_abstract_origin);
            let Some(origin) = origin.filter(|_| !code.is_empty()) else {
                return Ok(outer);
            };
            if let Entry::Vacant(place) = functions.entry(origin) {
                let described = declarations.describe(origin)?;
                let name = declarations.full_name(&described, language)?;
                self.bytes += name.as_ref().map_or(0, String::len) as u64;
                place.insert((described, name.map(Arc::<str>::from)));
            }
            let ((described, Some(name)), call) = (&functions[&origin], call_of(entry)) else {
                return Ok(outer);
            };
            if described.is_rejoined(call) {
                return Ok(outer);
            }
            let index = entry.attr_value(gimli::DW_AT_call_file);
            let index = index.and_then(|it| match it {
                gimli::AttributeValue::FileIndex(index) => Some(index),
                _ => None,
            });
            if let Entry::Vacant(place) = files.entry(index) {
                let path = unit.source_file(entry, gimli::DW_AT_call_file)?;
                self.bytes += path.as_ref().map_or(0, |it| it.as_os_str().len()) as u64;
                place.insert(path.map(|it| Arc::<str>::from(it.to_string_lossy())));
            }
            let number = self.calls.len() as u32;
            self.bytes += (size_of::<Call>() + 2 * size_of_val(&code[..])) as u64;
            Flaw::check_size("list of inlined calls", self.bytes, limits::TABLE_BYTES)?;
            self.code
                .extend(code.into_iter().map(|code| (code, number)));
            self.calls.push(Call {
                name: Arc::clone(name),
                file: files[&index].clone().filter(|_| call[0] != 0),
                line: call[0],
                outer,
            });
            Ok(Some(number))
        })
    }
}

/// Turns nested ranges, of which the inner have the higher numbers, into the innermost at each start.
fn flatten(mut code: Vec<(Range<u64>, u32)>) -> Vec<(u64, Option<u32>)> {
    code.sort_unstable_by_key(|(code, number)| (code.start, *number));
    code.push((u64::MAX..u64::MAX, 0));
    let (mut open, mut starts) = (Vec::<(u64, u32)>::new(), Vec::new());
    for (code, number) in code {
        while let Some((end, _)) = open.pop_if(|(end, _)| *end <= code.start) {
            while open.pop_if(|(outer_end, _)| *outer_end <= end).is_some() {}
            starts.push((end, open.last().map(|(_, outer)| *outer)));
        }
        if !code.is_empty() {
            starts.push((code.start, Some(number)));
            open.push((code.end, number));
        }
    }
    starts
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_innermost_of_nested_calls_holds_each_address() {
        let starts = super::flatten(vec![(10..30, 0), (10..15, 1), (20..30, 2), (40..50, 0)]);
        let at = |address| {
            starts
                .iter()
                .rfind(|it| it.0 <= address)
                .and_then(|it| it.1)
        };
        assert_eq!(
            [9, 10, 15, 29, 30, 45, 50].map(at),
            [None, Some(1), Some(0), Some(2), None, Some(0), None]
        );
    }
}
