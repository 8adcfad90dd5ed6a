//! Decides where each probe finds the keys of `--by` and `--show`, and refuses what has none.

mod syntax;

use std::collections::{BTreeSet, HashMap};

use fnpmu_common::{Form, MAX_FRAMES, Operand, Operands, Place};

use super::selection::Piece;
use super::{Name, Plan, Planned, PlannedRegion, Request, Role};
use crate::binary::{LinkAddress, Object};
use crate::code::{Abi, Exit, Return, Site, Skip};
use crate::error::Usage;
use crate::model::SkipKind;
pub use syntax::{Key, KeyKind, Keys, Origin, Shape};

/// A target's keys, with the rows that each one's value comes from.
#[derive(Default)]
pub struct KeyPlan {
    keys: Keys,
    /// By the index of the key.
    sources: HashMap<usize, BTreeSet<Name>>,
    pub refusal: Option<Usage>,
}

/// What a probe at the start of a call or a pass can see.
enum Sight<'a> {
    Entry(&'a Planned),
    /// The begin of a region or of an inlined copy.
    Pass {
        site: &'a Site,
        is_copy: bool,
    },
}

const IN_COPY: &str = "an inlined copy has no arguments or result";

/// Returns where the code at `address` has its arguments, or why they are not the declared ones.
pub(super) fn abi(
    request: &Request,
    object: &Object,
    address: LinkAddress,
    piece: &Piece,
) -> Result<Abi, String> {
    if !matches!(piece, Piece::Function | Piece::Ramp) {
        return Err("the compiler has moved its body into a function with other parameters".into());
    }
    if let Some(clone) = object.clone_with_other_parameters(address) {
        return Err(format!("{clone} is a clone with other parameters"));
    }
    let reads_dwarf = request.inlined && request.keys.any(|key| !key.names_frames());
    if reads_dwarf && object.has_line_tables() && object.has_changed_signature(address) {
        return Err("the compiler has changed its parameters, as its DWARF says".into());
    }
    Ok(Abi::of(object, address))
}

fn at(place: Place) -> Operand {
    Operand {
        place,
        ..Operand::default()
    }
}

impl Shape {
    fn applied_to(self, operand: Operand) -> Operand {
        match self {
            Self::Text { bytes } => Operand {
                form: Form::TEXT,
                limit: bytes,
                ..operand
            },
            Self::Number { is_int, in_buckets } => Operand {
                form: if in_buckets {
                    Form::BUCKET
                } else {
                    Form::NUMBER
                },
                bytes: if is_int && operand.bytes.unsigned_abs() == 8 {
                    -4
                } else {
                    operand.bytes
                },
                ..operand
            },
        }
    }

    fn is_text(self) -> bool {
        matches!(self, Self::Text { .. })
    }
}

impl Keys {
    /// A bit for each argument whose register must still hold it at an entry probe.
    pub(super) fn arguments(&self) -> u8 {
        let bits = |(_, key): (_, &Key)| match &key.kind {
            KeyKind::Value(Origin::Argument(number) | Origin::Function(_, number), shape) => {
                (1 + 2 * u8::from(shape.is_text())) << number
            }
            _ => 0,
        };
        self.numbered().map(bits).fold(0, |all, bits| all | bits)
    }
}

impl Plan {
    /// Finds each key's source, and skips or annotates the rows that lack a key.
    pub(super) fn apply_keys(&mut self, request: &Request) {
        self.keys.keys = request.keys.clone();
        for (index, key) in request.keys.numbered() {
            let query = match key.origin() {
                Some(Origin::Function(pattern, _)) => super::Query::Function(pattern),
                Some(Origin::Marker(region, _)) => super::Query::Region(region),
                _ => continue,
            };
            let number = request.queries().position(|it| it == query);
            let names = number.map(|it| self.matches[it].clone());
            self.keys.sources.insert(index, names.unwrap_or_default());
        }
        for (index, key) in request.keys.numbered().filter(|(_, it)| !it.names_frames()) {
            self.check_key(index, key);
        }
    }

    /// Whether some key takes its value from this row.
    pub fn is_source(&self, name: &Name) -> bool {
        self.keys.sources.values().any(|names| names.contains(name))
    }

    /// What the budget is to take a row for. A key's source must be probed whenever anything else
    /// is, just as the function of `--inside` must.
    pub fn budget_role(&self, name: &Name) -> Role {
        match self.role(name) {
            _ if self.is_source(name) => Role::Encloses,
            Role::Free if !self.keys.sources.is_empty() => Role::Inside,
            role => role,
        }
    }

    pub fn reads_results(&self) -> bool {
        self.keys.keys.any(Key::is_result)
    }

    fn check_key(&mut self, index: usize, key: &Key) {
        // Each row, with whether any of its code has the value, and why some lacks it.
        let mut rows = HashMap::<Name, (bool, Option<String>)>::new();
        let mut note = |name: &Name, found: Result<Operand, String>| {
            let (has_it, why) = rows.entry(name.clone()).or_default();
            *has_it |= found.is_ok();
            *why = why.take().or(found.err());
        };
        for planned in &self.functions {
            match &planned.probes {
                Ok(_) => note(
                    &planned.name,
                    self.find(index, key, &planned.name, &Sight::Entry(planned)),
                ),
                Err(skip) if key.has_source() && self.is_source(&planned.name) => {
                    note(&planned.name, Err(skip.reason.clone()));
                }
                Err(_) => {}
            }
        }
        for region in self.passes() {
            let is_copy = region.is_copies();
            for site in region.begins() {
                note(
                    &region.name,
                    self.find(index, key, &region.name, &Sight::Pass { site, is_copy }),
                );
            }
            if let Err(skip) = &region.bounds
                && key.has_source()
                && self.is_source(&region.name)
            {
                note(&region.name, Err(skip.reason.clone()));
            }
        }
        for (name, (has_it, why)) in rows {
            let Some(why) = why else { continue };
            let typed = &key.typed;
            if !has_it && key.has_source() {
                let refusal = format!("{typed} cannot be read in {}: {why}", name.function);
                self.keys.refusal.get_or_insert(Usage(refusal));
            } else if has_it || self.is_source(&name) || self.role(&name) == Role::Encloses {
                let note = format!("Some calls have no {typed}, since {why}.");
                self.rows.entry(name).or_default().notes.insert(note);
            } else {
                self.skip_row(
                    &name,
                    &SkipKind::NoArgument.because(format!("it has no {typed}, since {why}")),
                );
            }
        }
    }

    fn skip_row(&mut self, name: &Name, skip: &Skip) {
        for planned in self.functions.iter_mut().filter(|it| it.name == *name) {
            planned.probes = Err(skip.clone());
        }
        let regions = self.regions.iter_mut().chain(&mut self.copies);
        for region in regions.filter(|it| it.name == *name) {
            region.bounds = Err(skip.clone());
        }
    }

    /// Returns where a call or a pass of the row `name` has `key`, or why it has none.
    fn find(&self, index: usize, key: &Key, name: &Name, sight: &Sight) -> Result<Operand, String> {
        let frames = |nearest: bool| {
            let (place, least) = match sight {
                Sight::Entry(_) => (Place::CALLERS, 1),
                Sight::Pass { is_copy, .. } => (Place::FRAMES, 2 - u16::from(*is_copy)),
            };
            let limit = if nearest { least } else { MAX_FRAMES as u16 };
            Ok(Operand { limit, ..at(place) })
        };
        let (origin, shape) = match &key.kind {
            KeyKind::Caller | KeyKind::Site => return frames(true),
            KeyKind::Stack => return frames(false),
            KeyKind::Value(origin, shape) => (origin, *shape),
        };
        let number = match origin {
            Origin::Argument(number) => *number,
            Origin::Function(_, number) | Origin::Marker(_, number) => {
                if !self.keys.sources[&index].contains(name) {
                    return Ok(at(Place::LATER));
                }
                *number
            }
            Origin::Result => {
                return match sight {
                    Sight::Entry(planned) => Ok(match planned.instant_exit() {
                        Some(exit) => Self::result(planned, Some(exit), shape),
                        None => planned.abi.clone().map(|_| at(Place::LATER))?,
                    }),
                    Sight::Pass { is_copy: true, .. } => Err(IN_COPY.into()),
                    Sight::Pass { .. } => Err("a region returns nothing".into()),
                };
            }
        };
        let found = match sight {
            Sight::Entry(planned) => {
                let loops = planned.probes.as_ref().is_ok_and(|it| it.entry.loops);
                if loops && key.has_source() {
                    return Err("it jumps back to its start, with other arguments".into());
                }
                planned.abi.clone()?.argument(number, shape.is_text())?
            }
            Sight::Pass { is_copy: true, .. } => return Err(IN_COPY.into()),
            Sight::Pass { site, .. } => {
                let object = &self.objects[site.object.0];
                let marker = object
                    .markers()
                    .iter()
                    .find(|it| it.address == site.address);
                let marker =
                    marker.ok_or("a region has arguments only if it begins at a marker")?;
                crate::code::marker_argument(object.arch(), &marker.arguments, number)?
            }
        };
        Ok(shape.applied_to(found))
    }

    /// Where the result is at `exit`, or after the return if there is none.
    fn result(planned: &Planned, exit: Option<&Return>, shape: Shape) -> Operand {
        let is_final = exit.is_none_or(|it| !it.cut && it.remaining == 0);
        let abi: Option<&Abi> = planned.abi.as_ref().ok().filter(|_| is_final);
        abi.map_or(at(Place::MISSING), |abi| {
            shape.applied_to(abi.result(shape.is_text()))
        })
    }

    fn operands(&self, name: &Name, sight: &Sight) -> Operands {
        let mut operands = Operands::default();
        for (index, key) in self.keys.keys.numbered() {
            let found = self
                .find(index, key, name, sight)
                .unwrap_or(at(Place::MISSING));
            let is_source = (key.has_source() && found.is_read()).into();
            operands[index] = Operand { is_source, ..found };
        }
        operands
    }

    pub fn entry_operands(&self, planned: &Planned) -> Operands {
        self.operands(&planned.name, &Sight::Entry(planned))
    }

    pub fn begin_operands(&self, region: &PlannedRegion, site: &Site) -> Operands {
        let is_copy = region.is_copies();
        self.operands(&region.name, &Sight::Pass { site, is_copy })
    }

    /// The operands of a plain exit probe, or with `None` of a uretprobe.
    pub fn exit_operands(&self, planned: &Planned, exit: Option<&Return>) -> Operands {
        let mut operands = Operands::default();
        for (index, key) in self.keys.keys.numbered() {
            if let KeyKind::Value(Origin::Result, shape) = key.kind {
                operands[index] = Self::result(planned, exit, shape);
            }
        }
        operands
    }
}

impl Planned {
    /// The exit that is on the instruction of its entry probe.
    fn instant_exit(&self) -> Option<&Return> {
        let probes = self.probes.as_ref().ok()?;
        let Exit::Returns(returns) = &probes.exit else {
            return None;
        };
        (returns.iter()).find(|it| it.site == probes.entry.site && it.condition.is_none())
    }
}
