//! From a region as the user wrote it to the sites where its passes begin and end.

mod ends;
mod lines;
mod listing;
mod markers;
mod suggestion;
mod syntax;
#[cfg(test)]
mod tests;
mod unmatched;
mod wording;

use std::collections::HashMap;
use std::sync::Arc;

use self::ends::Finder;
use self::syntax::Span;
use super::Name;
use crate::binary::{FileOffset, Object};
use crate::code::{Conditions, GoScheduler, ObjectIndex, Scope, Site, Skip};
pub use listing::{ListedMarker, ListedRegion};
pub use suggestion::{Suggestion, suggest_region};
pub use syntax::Region;

/// A region in one object that has both its ends.
pub struct PlannedRegion {
    pub name: Name,
    pub object: ObjectIndex,
    pub course: Result<Course, Skip>,
    /// Set for Go code, whose passes belong to the goroutine.
    pub go: Option<GoScheduler>,
    /// Sentences that are shown with its row.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Course {
    Between {
        from: Vec<Landmark>,
        to: Vec<Landmark>,
    },
    /// At most 32 labels. A pass leads from any of them to whichever comes next.
    Markers(Vec<(String, Vec<Landmark>)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Landmark {
    pub site: Site,
    pub semaphore: Option<FileOffset>,
}

impl Course {
    pub fn landmarks(&self) -> Vec<&Landmark> {
        match self {
            Course::Between { from, to } => from.iter().chain(to).collect(),
            Course::Markers(labels) => labels.iter().flat_map(|(_, places)| places).collect(),
        }
    }
}

impl PlannedRegion {
    /// `is_loading` says whether probes can go in before the loader is done with `object`.
    pub(super) fn checked(mut self, object: &Object, is_loading: impl Fn() -> bool) -> Self {
        self.course = (self.course).and_then(|course| {
            markers::check_semaphores(&course, object, is_loading).map(|()| course)
        });
        self
    }
}

/// Why a region has no course in an object.
enum Miss {
    /// The object has nothing to do with it.
    Nowhere,
    /// The object comes close, but lacks an end.
    Absent(String),
    Refused(Skip),
}

impl From<Skip> for Miss {
    fn from(skip: Skip) -> Self {
        Miss::Refused(skip)
    }
}

impl Region {
    /// `None` if the object lacks one of its ends.
    pub(super) fn plan(
        &self,
        scope: &mut Scope,
        home: (ObjectIndex, &Object),
    ) -> Option<PlannedRegion> {
        self.plan_or_miss(scope, home).ok()
    }

    pub(super) fn is_in(&self, object: &Arc<Object>) -> bool {
        self.plan_alone(object).is_ok()
    }

    fn plan_alone(&self, object: &Arc<Object>) -> Result<PlannedRegion, Miss> {
        let mut scope = Scope::new(vec![Arc::clone(object)], Conditions::default());
        self.plan_or_miss(&mut scope, (ObjectIndex(0), object))
    }

    fn plan_or_miss(
        &self,
        scope: &mut Scope,
        home: (ObjectIndex, &Object),
    ) -> Result<PlannedRegion, Miss> {
        let (index, object) = home;
        let (course, notes) = match &self.span {
            Span::Markers(pattern) => (
                markers::pairs(scope, home, &markers::selected(object, pattern)?),
                Vec::new(),
            ),
            Span::Between(ends) => {
                let mut finder = Finder {
                    scope,
                    index,
                    object,
                    notes: Vec::new(),
                    markers: Vec::new(),
                };
                match finder.course(ends) {
                    Ok(course) => (Ok(course), finder.notes),
                    Err(Miss::Refused(skip)) => (Err(skip), Vec::new()),
                    Err(miss) => return Err(miss),
                }
            }
        };
        let planned = course.and_then(|course| {
            let go = is_go(&course, object)?.then(|| scope.scheduler(index));
            Ok((course, go.transpose()?))
        });
        Ok(PlannedRegion {
            name: Name {
                function: self.name.clone(),
                object: object.label().to_owned(),
            },
            object: index,
            go: planned.as_ref().ok().and_then(|(_, go)| go.clone()),
            course: planned.map(|(course, _)| course),
            notes,
        })
    }
}

fn is_go(course: &Course, object: &Object) -> Result<bool, Skip> {
    let landmarks = course.landmarks();
    let in_go = |it: &&&Landmark| object.go().is_some_and(|go| go.contains(it.site.address));
    match landmarks.iter().filter(in_go).count() {
        0 => Ok(false),
        count if count == landmarks.len() => Ok(true),
        _ => Err(Skip {
            kind: "go_runtime",
            reason: "one end is in Go and another in C, where the goroutine is not known: keep both on one side".into(),
        }),
    }
}

/// Settles what regions of one plan have in common with each other, and with its functions.
pub(super) fn reconcile(regions: &mut [PlannedRegion], is_function: impl Fn(&Name) -> bool) {
    let courses = regions
        .iter()
        .filter_map(|region| region.course.as_ref().ok());
    let semaphores: HashMap<_, _> = (courses.flat_map(Course::landmarks))
        .filter_map(|it| Some(((it.site.object, it.site.address), it.semaphore?)))
        .collect();
    for region in regions {
        if is_function(&region.name) {
            region.course = Err(Skip {
                kind: "ambiguous",
                reason: "the region has the name of a selected function: give it another".into(),
            });
        }
        // The kernel refuses two probes on one instruction unless they have the same semaphore.
        if let Ok(Course::Between { from, to }) = &mut region.course {
            for landmark in from.iter_mut().chain(to) {
                landmark.semaphore = semaphores
                    .get(&(landmark.site.object, landmark.site.address))
                    .copied();
            }
        }
    }
}
