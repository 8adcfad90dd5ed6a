//! Finds the two ends of a region in one object.

use std::path::Path;
use std::sync::Arc;

use super::lines::Lines;
use super::syntax::End;
use super::{NotPlanned, RegionBounds, RegionSite, markers, messages};
use crate::binary::{MatchKind, Object, Pattern, SourceFile};
use crate::code::{Bounds, Caveat, EndLocation, ObjectIndex, Planner, Refusal, Side, Statement};
use crate::model::SkipKind;

/// The most sites of one region. Each is a breakpoint in every selected process.
const MAX_SITES: usize = 10_000;

pub struct EndFinder<'a> {
    pub planner: &'a mut Planner,
    pub index: ObjectIndex,
    pub object: &'a Object,
    pub notes: Vec<String>,
    /// The markers among the ends, which have the semaphores.
    pub markers: Vec<RegionSite>,
}

impl EndFinder<'_> {
    pub fn find(&mut self, ends: &[End; 2]) -> Result<RegionBounds, NotPlanned> {
        let bounds = match self.bounds(ends)? {
            Ok(bounds) => bounds,
            Err(refusal) => {
                let instead = match &refusal {
                    Refusal::Site(side, _) => self.other_lines(ends, *side),
                    _ => Vec::new(),
                };
                return Err(messages::refusal(refusal, ends, &instead).into());
            }
        };
        let sites = bounds.from.len() + bounds.to.len();
        markers::check_count(sites, MAX_SITES, "instructions")?;
        let notes = bounds.caveats.iter().map(|it| messages::caveat(it, ends));
        self.notes.extend(notes);
        let with_semaphore = |site| {
            let marker = self.markers.iter().find(|it| it.site == site);
            let semaphore = marker.and_then(|it| it.semaphore);
            RegionSite { site, semaphore }
        };
        Ok(RegionBounds::Between {
            from: bounds.from.into_iter().map(with_semaphore).collect(),
            to: bounds.to.into_iter().map(with_semaphore).collect(),
        })
    }

    fn bounds(&mut self, ends: &[End; 2]) -> Result<Result<Bounds, Refusal>, NotPlanned> {
        use NotPlanned::{Absent, Refused, Unrelated};
        let mut own = Vec::new();
        if let End::Line { file, line: first } = &ends[0] {
            let source = source_file(self.object, file)?;
            let lines = Lines::of(&source);
            let last = match &ends[1] {
                End::Line { file: other, line } if other == file => Some(*line),
                _ => None,
            };
            let reaches_end = |&function: &u32| match last {
                Some(last) => last > *first && lines.closes(function, last),
                None => matches!(ends[1], End::Last),
            };
            if let Some(function) = lines.function_of(*first).filter(reaches_end) {
                self.notes.extend(last.map(|_| messages::closing(&ends[1])));
                let from = (function != *first).then(|| statements(&lines, &ends[0], *first));
                let (from, copies) = (from.transpose()?, lines.copies(function));
                return Ok(self.planner.until_end(self.index, from.as_deref(), &copies));
            }
            own.extend(last.into_iter().flat_map(|last| lines.code(*first..last)));
        }
        // An end that is absent is reported in preference to one that cannot be probed.
        let [from, to] = match [self.locate(&ends[0]), self.locate(&ends[1])] {
            [Ok(from), Ok(to)] => [from, to],
            [Ok(_) | Err(Refused(_)), Err(Unrelated)] => {
                return Err(Absent(messages::apart(ends, self.object)));
            }
            [Err(Refused(_)), Err(miss @ Absent(_))] | [Err(miss), _] | [_, Err(miss)] => {
                return Err(miss);
            }
        };
        let bounds = self.planner.between(self.index, [&from, &to], &own);
        // Two markers are paired even when the second is reached only in a later call.
        if let (Err(Refusal::Unreachable), [End::Marker(_), End::Marker(_)]) = (&bounds, ends)
            && let (EndLocation::Sites(from), EndLocation::Sites(to)) = (from, to)
        {
            let caveats = [Caveat::Unfinished].into();
            return Ok(Ok(Bounds { from, to, caveats }));
        }
        Ok(bounds)
    }

    fn locate(&mut self, end: &End) -> Result<EndLocation, NotPlanned> {
        match end {
            End::Line { file, line } => {
                let source = source_file(self.object, file)?;
                statements(&Lines::of(&source), end, *line).map(EndLocation::Line)
            }
            End::Marker(pattern) => {
                let selected = markers::selected(self.object, pattern)?;
                let found = markers::sites(self.planner, (self.index, self.object), &selected)?;
                let sites = found.iter().map(|it| it.site.clone()).collect();
                self.markers.extend(found);
                Ok(EndLocation::Sites(sites))
            }
            End::Offset { function, offset } => {
                self.offset(function, *offset).map_err(|miss| match miss {
                    NotPlanned::Refused(skip) => messages::about(end, skip).into(),
                    other => other,
                })
            }
            End::Last => Err(NotPlanned::Absent(
                "the debug information shows no function at FROM's line".into(),
            )),
        }
    }

    fn offset(&mut self, function: &Pattern, offset: u64) -> Result<EndLocation, NotPlanned> {
        let object = self.object;
        if !function.applies_to(object) {
            return Err(NotPlanned::Unrelated);
        }
        let mut found = function.find(object);
        let symbol = |at| object.symbol_at(at).map_or("", |it| object.raw_name(it));
        // A function's name also matches its clones, but an offset must be from one symbol.
        if found.iter().any(|it| symbol(it.address) == it.label) {
            found.retain(|it| !symbol(it.address).starts_with(&format!("{}.", it.label)));
        }
        match &found[..] {
            [] => Err(NotPlanned::Unrelated),
            [one] if one.kind != MatchKind::Ifunc => {
                let site = self.planner.site_at(self.index, one.address, offset)?;
                Ok(EndLocation::Sites(vec![site]))
            }
            [_] => Err(NotPlanned::Refused(SkipKind::Ifunc.because(
                "it is an IFUNC, whose code depends on the CPU: name one implementation",
            ))),
            several => {
                let choices = several.iter().map(|it| {
                    format!("{}:{} ({})", object.label(), it.address, symbol(it.address))
                });
                Err(messages::ambiguous("function", choices).into())
            }
        }
    }

    /// The nearest lines before and after that would serve for one side.
    fn other_lines(&mut self, ends: &[End; 2], side: Side) -> Vec<u32> {
        let End::Line { file, line } = &ends[side as usize] else {
            return Vec::new();
        };
        let Ok(source) = source_file(self.object, file) else {
            return Vec::new();
        };
        let lines = Lines::of(&source);
        let is_alike = |other: &u32| lines.function_of(*other) == lines.function_of(*line);
        let mut serves = |&line: &u32| {
            let mut ends = ends.clone();
            ends[side as usize] = End::Line {
                file: file.clone(),
                line,
            };
            ends[0].to_string() != ends[1].to_string() && matches!(self.bounds(&ends), Ok(Ok(_)))
        };
        let nearest = |near: Vec<u32>| near.into_iter().filter(is_alike).find(&mut serves);
        lines
            .around(*line)
            .into_iter()
            .filter_map(nearest)
            .collect()
    }
}

fn statements(lines: &Lines, end: &End, line: u32) -> Result<Vec<Statement>, NotPlanned> {
    let statements = lines.statements(line);
    if statements.is_empty() {
        let why = messages::no_code(end, &lines.around(line));
        return Err(NotPlanned::Absent(why));
    }
    Ok(statements)
}

/// Returns the one source file that `path` can mean.
fn source_file(object: &Object, path: &Path) -> Result<Arc<SourceFile>, NotPlanned> {
    let found = object.source_files(path);
    let found = found.map_err(|error| NotPlanned::Absent(error.to_string()))?;
    match &found.files[..] {
        [] => Err(NotPlanned::Unrelated),
        [file] => Ok(Arc::clone(file)),
        several => {
            let paths = several.iter().map(|file| file.path.display().to_string());
            Err(messages::ambiguous("file", paths).into())
        }
    }
}
