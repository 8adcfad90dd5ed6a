//! Finds the two ends of a region in one object.

use std::path::Path;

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
        markers::check_count(
            bounds.from.len() + bounds.to.len(),
            MAX_SITES,
            "instructions",
        )?;
        self.notes.extend(
            bounds
                .caveats
                .iter()
                .map(|caveat| messages::caveat(caveat, ends)),
        );
        let [from, to] = [bounds.from, bounds.to].map(|sites| {
            let sites = sites.into_iter().map(|site| RegionSite {
                semaphore: self
                    .markers
                    .iter()
                    .find(|it| it.site == site)
                    .and_then(|it| it.semaphore),
                site,
            });
            sites.collect()
        });
        Ok(RegionBounds::Between { from, to })
    }

    fn bounds(&mut self, ends: &[End; 2]) -> Result<Result<Bounds, Refusal>, NotPlanned> {
        let mut own = Vec::new();
        if let End::Line { file, line: first } = &ends[0] {
            let last = match &ends[1] {
                End::Line { file: other, line } if other == file => Some(Some(*line)),
                End::Last => Some(None),
                _ => None,
            };
            let (planner, index, notes) = (&mut *self.planner, self.index, &mut self.notes);
            let to_end = in_file(self.object, file, |lines| {
                let function = lines.function_of(*first);
                match (function, last) {
                    (Some(function), Some(last))
                        if last
                            .is_none_or(|last| last > *first && lines.closes(function, last)) =>
                    {
                        notes.extend(last.map(|_| messages::closing(&ends[1])));
                        let statements = (function != *first)
                            .then(|| statements(lines, &ends[0], *first))
                            .transpose()?;
                        Ok(Some(planner.until_end(
                            index,
                            statements.as_deref(),
                            &lines.copies(function),
                        )))
                    }
                    (_, Some(Some(last))) => {
                        own = lines.code(*first..last);
                        Ok(None)
                    }
                    _ => Ok(None),
                }
            });
            if let Some(bounds) = to_end? {
                return Ok(bounds);
            }
        }
        // An end that is absent is reported in preference to one that cannot be probed.
        let [from, to] = match [self.locate(&ends[0]), self.locate(&ends[1])] {
            [Ok(from), Ok(to)] => [from, to],
            [
                Ok(_) | Err(NotPlanned::Refused(_)),
                Err(NotPlanned::Unrelated),
            ] => {
                return Err(NotPlanned::Absent(messages::apart(ends, self.object)));
            }
            [
                Err(NotPlanned::Refused(_)),
                Err(miss @ NotPlanned::Absent(_)),
            ]
            | [Err(miss), _]
            | [_, Err(miss)] => return Err(miss),
        };
        Ok(
            match (
                self.planner.between(self.index, [&from, &to], &own),
                ends,
                from,
                to,
            ) {
                // Two markers are paired even when the second is reached only in a later call.
                (
                    Err(Refusal::Unreachable),
                    [End::Marker(_), End::Marker(_)],
                    EndLocation::Sites(from),
                    EndLocation::Sites(to),
                ) => Ok(Bounds {
                    from,
                    to,
                    caveats: [Caveat::Unfinished].into(),
                }),
                (bounds, ..) => bounds,
            },
        )
    }

    fn locate(&mut self, end: &End) -> Result<EndLocation, NotPlanned> {
        match end {
            End::Line { file, line } => in_file(self.object, file, |lines| {
                statements(lines, end, *line).map(EndLocation::Line)
            }),
            End::Marker(pattern) => {
                let selected = markers::selected(self.object, pattern)?;
                let found = markers::sites(self.planner, (self.index, self.object), &selected)?;
                let sites = found
                    .iter()
                    .map(|region_site| region_site.site.clone())
                    .collect();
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
        let mut found = if function.applies_to(object) {
            function.find(object)
        } else {
            Vec::new()
        };
        let symbol = |address| {
            object
                .symbol_at(address)
                .map_or("", |symbol| object.raw_name(symbol))
        };
        // A function's name also matches its clones, but an offset must be from one symbol.
        if found.iter().any(|it| symbol(it.address) == it.label) {
            found.retain(|it| !symbol(it.address).starts_with(&format!("{}.", it.label)));
        }
        match &found[..] {
            [] => Err(NotPlanned::Unrelated),
            [one] if one.kind != MatchKind::Ifunc => {
                Ok(EndLocation::Sites(vec![self.planner.site_at(
                    self.index,
                    one.address,
                    offset,
                )?]))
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
        let near = in_file(self.object, file, |lines| {
            let is_alike = |other: &u32| lines.function_of(*other) == lines.function_of(*line);
            Ok(lines
                .around(*line)
                .map(|near| near.into_iter().filter(is_alike).collect::<Vec<_>>()))
        });
        let mut serves = |&line: &u32| {
            let mut ends = ends.clone();
            ends[side as usize] = End::Line {
                file: file.clone(),
                line,
            };
            ends[0].to_string() != ends[1].to_string() && matches!(self.bounds(&ends), Ok(Ok(_)))
        };
        let near = near.into_iter().flatten();
        near.filter_map(|lines| lines.into_iter().find(&mut serves))
            .collect()
    }
}

fn statements(lines: &Lines, end: &End, line: u32) -> Result<Vec<Statement>, NotPlanned> {
    match lines.statements(line) {
        statements if statements.is_empty() => Err(NotPlanned::Absent(messages::no_code(
            end,
            &lines.around(line),
        ))),
        statements => Ok(statements),
    }
}

fn in_file<T>(
    object: &Object,
    path: &Path,
    read: impl FnOnce(&Lines) -> Result<T, NotPlanned>,
) -> Result<T, NotPlanned> {
    let found = object
        .source_files(path)
        .map_err(|error| NotPlanned::Absent(error.to_string()))?;
    match &found.files[..] {
        [] => Err(NotPlanned::Unrelated),
        [file] => read(&Lines::of(file)),
        several => {
            let paths = several
                .iter()
                .map(|file: &SourceFile| file.path.display().to_string());
            Err(messages::ambiguous("file", paths).into())
        }
    }
}
