//! From a region as the user wrote it to the sites where its passes begin and end.

mod markers;
mod syntax;

use self::syntax::{End, Span};
use super::Name;
use crate::binary::{FileOffset, LinkAddress, Object};
use crate::code::{GoScheduler, ObjectIndex, Scope, Site, Skip};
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

impl Region {
    /// `None` if the object lacks one of its ends.
    pub(super) fn plan(
        &self,
        scope: &mut Scope,
        home: (ObjectIndex, &Object),
    ) -> Option<PlannedRegion> {
        let (index, object) = home;
        let course = match &self.span {
            Span::Markers(pattern) => match &markers::selected(object, pattern)[..] {
                [] => return None,
                selected => markers::pairs(scope, home, selected),
            },
            Span::Between(ends) => {
                let (from, to) = (place(scope, home, &ends[0])?, place(scope, home, &ends[1])?);
                from.and_then(|from| Ok(Course::Between { from, to: to? }))
            }
        };
        let is_go = |it: &&Landmark| object.go().is_some_and(|go| go.contains(it.site.address));
        let has_go = (course.as_ref()).is_ok_and(|course| course.landmarks().iter().any(is_go));
        let (course, go) = match has_go.then(|| scope.scheduler(index)).transpose() {
            Ok(go) => (course, go),
            Err(skip) => (Err(skip), None),
        };
        Some(PlannedRegion {
            name: Name {
                function: self.name.clone(),
                object: object.label().to_owned(),
            },
            object: index,
            course,
            go,
            notes: Vec::new(),
        })
    }
}

fn place(
    scope: &mut Scope,
    home: (ObjectIndex, &Object),
    end: &End,
) -> Option<Result<Vec<Landmark>, Skip>> {
    let (index, object) = home;
    match end {
        End::Marker(pattern) => match &markers::selected(object, pattern)[..] {
            [] => None,
            selected => Some(markers::landmarks(scope, home, selected)),
        },
        End::Offset { function, offset } if function.applies_to(object) => {
            let address = function
                .find(object)
                .first()?
                .address
                .0
                .checked_add(*offset)?;
            let site = scope.site_at(index, LinkAddress(address));
            Some(site.map(|site| {
                vec![Landmark {
                    site,
                    semaphore: None,
                }]
            }))
        }
        _ => None,
    }
}
