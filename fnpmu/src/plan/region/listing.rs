//! Regions and markers as `list` shows them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::{Course, Landmark, markers};
use crate::binary::{LinkAddress, Object};
use crate::code::{Conditions, ObjectIndex, Scope};
use crate::export::{Align, Table, shorten, units};
use crate::plan::Plan;
use crate::plan::listing::{NAME_COLUMNS, hit_cost_ns, show_cost};

/// It goes into one array with the functions, so it has their keys where they apply.
#[derive(Serialize)]
pub struct ListedRegion {
    pub function: String,
    pub object: String,
    sites: Vec<ListedEnd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expected_cost_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub notes: Vec<String>,
    #[serde(skip)]
    label: String,
}

#[derive(Serialize)]
struct ListedEnd {
    /// `from`, `to` or a marker's name.
    end: String,
    address: String,
    place: String,
    instruction: String,
    semaphore: bool,
}

impl ListedRegion {
    pub fn of(plan: &Plan) -> impl Iterator<Item = Self> {
        plan.regions.iter().map(|region| {
            let object = &plan.objects[region.object.0];
            let (ends, hits): (Vec<(&str, &[Landmark])>, _) = match &region.course {
                Ok(Course::Between { from, to }) => (vec![("from", from), ("to", to)], 2),
                Ok(Course::Markers(labels)) => (
                    labels.iter().map(|(name, it)| (&**name, &**it)).collect(),
                    1,
                ),
                Err(_) => (Vec::new(), 0),
            };
            let mut costs: Vec<_> = (ends
                .iter()
                .filter_map(|(_, it)| it.iter().map(|it| hit_cost_ns(&it.site)).max()))
            .collect();
            costs.sort_unstable();
            let sites = ends.iter().flat_map(|(end, landmarks)| {
                landmarks
                    .iter()
                    .map(|Landmark { site, semaphore }| ListedEnd {
                        end: (*end).to_owned(),
                        address: site.address.to_string(),
                        place: place(object, site.address),
                        instruction: site.instruction.clone(),
                        semaphore: semaphore.is_some(),
                    })
            });
            let skip = region.course.as_ref().err();
            Self {
                function: region.name.function.clone(),
                object: object.path().to_string_lossy().into_owned(),
                sites: sites.collect(),
                expected_cost_ns: skip.is_none().then(|| costs.iter().rev().take(hits).sum()),
                skipped: skip.map(|skip| skip.kind),
                reason: skip.map(|skip| skip.reason.clone()),
                notes: region.notes.clone(),
                label: region.name.object.clone(),
            }
        })
    }

    /// A line for each site.
    pub fn table(rows: &[Self]) -> Table {
        let left = |name| (name, Align::Left);
        let mut table = Table::new(vec![
            left("region"),
            left("object"),
            ("cost/pass", Align::Right),
            left("end"),
            ("address", Align::Right),
            left("place"),
            left("instruction"),
        ]);
        for row in rows {
            let mut head = [
                shorten(&row.function, NAME_COLUMNS),
                row.label.clone(),
                show_cost(row.expected_cost_ns),
            ];
            for site in &row.sites {
                let cells = [&site.end, &site.address, &site.place, &site.instruction];
                table.row(
                    std::mem::take(&mut head)
                        .into_iter()
                        .chain(cells.map(String::clone))
                        .collect::<Vec<_>>(),
                );
            }
        }
        table
    }
}

#[derive(Serialize)]
pub struct ListedMarker {
    marker: String,
    object: String,
    address: String,
    place: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    semaphore: bool,
    /// Why it cannot be probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip)]
    label: String,
}

impl ListedMarker {
    /// One for each place of each marker.
    pub fn of(objects: &[Arc<Object>]) -> Vec<Self> {
        let scope = Scope::new(objects.to_vec(), Conditions::default());
        let (mut rows, mut seen) = (Vec::new(), BTreeSet::new());
        for (index, object) in objects
            .iter()
            .enumerate()
            .filter(|(_, it)| seen.insert(Arc::as_ptr(it)))
        {
            rows.extend(object.markers().iter().map(|marker| {
                Self {
                    marker: marker.to_string(),
                    object: object.path().to_string_lossy().into_owned(),
                    address: marker.address.to_string(),
                    place: place(object, marker.address),
                    source: object.source_location(marker.address),
                    semaphore: marker.semaphore.is_some(),
                    reason: (markers::landmark(&scope, (ObjectIndex(index), object), marker).err())
                        .map(|skip| skip.reason),
                    label: object.label().to_owned(),
                }
            }));
        }
        rows
    }

    pub fn table(rows: &[Self]) -> Table {
        let names = ["marker", "object", "place", "source", "note"];
        let mut table = Table::new(names.map(|name| (name, Align::Left)).to_vec());
        for row in rows {
            let source = row
                .source
                .as_deref()
                .and_then(|path| path.rsplit('/').next());
            let note = match (&row.reason, row.semaphore) {
                (Some(reason), _) => format!("cannot be probed: {reason}"),
                (None, true) => "has a semaphore".into(),
                (None, false) => String::new(),
            };
            let source = source.unwrap_or(units::DASH).to_owned();
            table.row(vec![
                row.marker.clone(),
                row.label.clone(),
                row.place.clone(),
                source,
                note,
            ]);
        }
        table
    }
}

/// `FUNCTION+OFFSET` where there is a symbol.
fn place(object: &Object, address: LinkAddress) -> String {
    let Some(symbol) = object.symbol_at(address) else {
        return address.to_string();
    };
    // A clone has offsets of its own, so its suffix stays.
    let name = match object.raw_name(symbol) {
        raw if raw.starts_with("_Z") || raw.starts_with("_R") => object.display_name(symbol),
        raw => raw.to_owned(),
    };
    format!(
        "{}+{}",
        shorten(&name, NAME_COLUMNS),
        address.0 - symbol.address.0
    )
}
