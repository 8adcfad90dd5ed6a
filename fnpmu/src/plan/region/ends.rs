//! Finds the two ends of a region in one object.

use std::path::Path;

use super::lines::Lines;
use super::syntax::End;
use super::{Miss, RegionBounds, RegionSite, markers, wording};
use crate::binary::{MatchKind, Object, Pattern, SourceFile};
use crate::code::{Anchor, Bounds, Doubt, Mark, ObjectIndex, Refusal, Scope, Side, Skip};
use crate::model::SkipKind;

/// Each is a breakpoint in every selected process.
const MAX_SITES: usize = 10_000;

pub struct Finder<'a> {
    pub scope: &'a mut Scope,
    pub index: ObjectIndex,
    pub object: &'a Object,
    pub notes: Vec<String>,
    /// The markers among the ends, which have the semaphores.
    pub markers: Vec<RegionSite>,
}

impl Finder<'_> {
    pub fn find(&mut self, ends: &[End; 2]) -> Result<RegionBounds, Miss> {
        let bounds = match self.bounds(ends)? {
            Ok(bounds) => bounds,
            Err(refusal) => {
                let instead = match &refusal {
                    Refusal::Site(side, _) => self.other_lines(ends, *side),
                    _ => Vec::new(),
                };
                return Err(wording::refusal(refusal, ends, &instead).into());
            }
        };
        markers::check_count(
            bounds.from.len() + bounds.to.len(),
            MAX_SITES,
            "instructions",
        )?;
        self.notes.extend(
            bounds
                .doubts
                .iter()
                .map(|doubt| wording::doubt(doubt, ends)),
        );
        let [from, to] = [bounds.from, bounds.to].map(|sites| {
            let sites = sites.into_iter().map(|site| RegionSite {
                semaphore: (self.markers.iter().find(|it| it.site == site))
                    .and_then(|it| it.semaphore),
                site,
            });
            sites.collect()
        });
        Ok(RegionBounds::Between { from, to })
    }

    fn bounds(&mut self, ends: &[End; 2]) -> Result<Result<Bounds, Refusal>, Miss> {
        let mut own = Vec::new();
        if let End::Line { file, line: first } = &ends[0] {
            let last = match &ends[1] {
                End::Line { file: other, line } if other == file => Some(Some(*line)),
                End::Last => Some(None),
                _ => None,
            };
            let (scope, index, notes) = (&mut *self.scope, self.index, &mut self.notes);
            let to_end = in_file(self.object, file, |lines| {
                let function = lines.function_of(*first);
                match (function, last) {
                    (Some(function), Some(last))
                        if last
                            .is_none_or(|last| last > *first && lines.closes(function, last)) =>
                    {
                        notes.extend(last.map(|_| wording::closing(&ends[1])));
                        let marks = (function != *first)
                            .then(|| marks(lines, &ends[0], *first))
                            .transpose()?;
                        Ok(Some(scope.until_end(
                            index,
                            marks.as_deref(),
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
        // An end that is not there outweighs one that cannot be probed.
        let [from, to] = match [self.anchor(&ends[0]), self.anchor(&ends[1])] {
            [Ok(from), Ok(to)] => [from, to],
            [Ok(_) | Err(Miss::Refused(_)), Err(Miss::Nowhere)] => {
                return Err(Miss::Absent(wording::apart(ends, self.object)));
            }
            [Err(Miss::Refused(_)), Err(miss @ Miss::Absent(_))]
            | [Err(miss), _]
            | [_, Err(miss)] => return Err(miss),
        };
        Ok(
            match (
                self.scope.between(self.index, [&from, &to], &own),
                ends,
                from,
                to,
            ) {
                // Markers are put there to be paired, also from the end of one call to the next.
                (
                    Err(Refusal::Unreachable),
                    [End::Marker(_), End::Marker(_)],
                    Anchor::Sites(from),
                    Anchor::Sites(to),
                ) => Ok(Bounds {
                    from,
                    to,
                    doubts: [Doubt::Unfinished].into(),
                }),
                (bounds, ..) => bounds,
            },
        )
    }

    fn anchor(&mut self, end: &End) -> Result<Anchor, Miss> {
        match end {
            End::Line { file, line } => in_file(self.object, file, |lines| {
                marks(lines, end, *line).map(Anchor::Line)
            }),
            End::Marker(pattern) => {
                let selected = markers::selected(self.object, pattern)?;
                let found = markers::sites(self.scope, (self.index, self.object), &selected)?;
                let sites = found
                    .iter()
                    .map(|region_site| region_site.site.clone())
                    .collect();
                self.markers.extend(found);
                Ok(Anchor::Sites(sites))
            }
            End::Offset { function, offset } => {
                self.offset(function, *offset).map_err(|miss| match miss {
                    Miss::Refused(skip) => wording::about(end, skip).into(),
                    other => other,
                })
            }
            End::Last => Err(Miss::Absent(
                "the debug information shows no function at FROM's line".into(),
            )),
        }
    }

    fn offset(&mut self, function: &Pattern, offset: u64) -> Result<Anchor, Miss> {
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
        // Clones go by their function's name, but an offset is from one symbol.
        if found.iter().any(|it| symbol(it.address) == it.label) {
            found.retain(|it| !symbol(it.address).starts_with(&format!("{}.", it.label)));
        }
        match &found[..] {
            [] => Err(Miss::Nowhere),
            [one] if one.kind != MatchKind::Ifunc => Ok(Anchor::Sites(vec![self.scope.site_at(
                self.index,
                one.address,
                offset,
            )?])),
            [_] => Err(Miss::Refused(Skip {
                kind: SkipKind::Ifunc,
                reason: "it is an IFUNC, whose code depends on the CPU: name one implementation"
                    .into(),
            })),
            several => {
                let choices = several.iter().map(|it| {
                    format!("{}:{} ({})", object.label(), it.address, symbol(it.address))
                });
                Err(wording::ambiguous("function", choices).into())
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

fn marks(lines: &Lines, end: &End, line: u32) -> Result<Vec<Mark>, Miss> {
    match lines.marks(line) {
        marks if marks.is_empty() => Err(Miss::Absent(wording::no_code(end, &lines.around(line)))),
        marks => Ok(marks),
    }
}

fn in_file<T>(
    object: &Object,
    path: &Path,
    read: impl FnOnce(&Lines) -> Result<T, Miss>,
) -> Result<T, Miss> {
    let found = object
        .source_files(path)
        .map_err(|error| Miss::Absent(error.to_string()))?;
    match &found.files[..] {
        [] => Err(Miss::Nowhere),
        [file] => read(&Lines::of(file)),
        several => {
            let paths = several
                .iter()
                .map(|file: &SourceFile| file.path.display().to_string());
            Err(wording::ambiguous("file", paths).into())
        }
    }
}
