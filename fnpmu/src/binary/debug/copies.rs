//! Reads where the inlined copies of chosen functions are.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::declared::{Declarations, Description};
use super::dwarf;
use super::entries::{EntryKey, Unit};
use super::inlines::{InlinedFunction, call_of};
use super::source::charge;
use crate::binary::Object;
use crate::binary::unusable::{Flaw, Unusable};

/// The most ancestors that a copy is compared with, to find whether it is inside its own function.
const MAX_NESTING: usize = 256;

/// A line and a column. Line 0 is code that the compiler has merged from several places.
pub type Position = [u32; 2];

/// The inlined copies of one function.
#[derive(Default)]
pub struct InlinedCopies {
    pub copies: Vec<InlinedCopy>,
    /// The address of each statement with which GCC marks the start of an inlined call. An unrolled
    /// loop gives one copy several, and two calls can have one address.
    pub marks: Vec<u64>,
    /// How many copies are inside the function's own code, where recursion has put them.
    pub recursive: u64,
}

pub struct InlinedCopy {
    /// The sorted address ranges, with the calls that were inlined into it. There are none if the
    /// compiler has left no instruction of it.
    pub code: Vec<Range<u64>>,
    /// Where it begins, if the compiler says.
    pub entry: Option<u64>,
    /// It is no call, but code that the compiler has merged from several copies.
    pub is_shared: bool,
    /// Sorted by address.
    stretches: Vec<Stretch>,
    /// The line of the function's name.
    pub declared_line: u32,
    /// The sorted code of its unit that has line 0, and so may belong to any function.
    merged: Arc<[Range<u64>]>,
}

/// Where the instructions of a copy from some address on come from.
#[derive(Clone, Copy, Default)]
struct Stretch {
    address: u64,
    /// The position in the function itself. The code of an inlined callee has that of its call.
    position: Position,
    origin: u64,
}

impl InlinedCopy {
    fn stretch(&self, address: u64) -> Stretch {
        let after = self.stretches.partition_point(|it| it.address <= address);
        self.stretches[..after].last().copied().unwrap_or_default()
    }

    pub fn position(&self, address: u64) -> Position {
        self.stretch(address).position
    }

    /// A number that two instructions share if they come from one expression, by way of the same
    /// inlined calls.
    pub fn origin(&self, address: u64) -> u64 {
        self.stretch(address).origin
    }

    pub fn may_belong_anywhere(&self, address: u64) -> bool {
        holds(&self.merged, address)
    }
}

fn holds(sorted: &[Range<u64>], address: u64) -> bool {
    let after = sorted.partition_point(|code| code.start <= address);
    sorted[..after]
        .last()
        .is_some_and(|it| it.contains(&address))
}

impl Object {
    /// Returns the copies for each group of entries that stands for one function.
    pub(in crate::binary) fn read_copies(
        &self,
        groups: &[Vec<&InlinedFunction>],
    ) -> Result<Vec<InlinedCopies>, Unusable> {
        let mut wanted = HashMap::<u32, HashMap<EntryKey, usize>>::new();
        for (group, functions) in groups.iter().enumerate() {
            let inlined = functions.iter().filter(|it| it.sites > 0);
            for (unit, origin) in inlined.flat_map(|it| &it.origins) {
                wanted.entry(*unit).or_default().insert(*origin, group);
            }
        }
        let mut found = Vec::from_iter(groups.iter().map(|_| InlinedCopies::default()));
        if !wanted.is_empty() {
            dwarf::read(self, |pass| {
                let (mut declarations, mut size) = (Declarations::new(pass)?, 0);
                let is_wanted = |number| wanted.contains_key(&number);
                pass.for_units(is_wanted, |number, unit| {
                    let lines = UnitLines::read(unit)?;
                    unit.with_entries(&mut declarations, |unit, declarations| {
                        let mut instances = Instances::read(unit, declarations, &wanted[&number])?;
                        instances.add_to(&mut found, unit, &lines, &mut size)
                    })
                })
            })?;
        }
        Ok(found)
    }
}

/// A row of a line table.
struct Row {
    address: u64,
    file: u64,
    position: Position,
    is_statement: bool,
}

/// A unit's line table, by address.
struct UnitLines {
    rows: Vec<Row>,
    merged: Arc<[Range<u64>]>,
}

impl UnitLines {
    fn read(unit: &Unit<'_>) -> Result<Self, Flaw> {
        let (mut rows, mut merged) = (Vec::<Row>::new(), Vec::new());
        let mut program = unit.parsed.line_program.clone().map(|it| it.rows());
        let mut is_live = None;
        while let Some((_, row)) = program.as_mut().map_or(Ok(None), |it| it.next_row())? {
            unit.pass.tick(1)?;
            let address = row.address();
            let last = rows.last().filter(|_| is_live == Some(true));
            merged.extend(
                last.filter(|it| it.position[0] == 0)
                    .map(|it| it.address..address),
            );
            if row.end_sequence() {
                is_live = None;
            } else if *is_live.get_or_insert_with(|| unit.pass.is_live(address)) {
                let column = match row.column() {
                    gimli::ColumnType::Column(column) => column.get() as u32,
                    gimli::ColumnType::LeftEdge => 0,
                };
                rows.push(Row {
                    address,
                    file: row.file_index(),
                    position: [row.line().map_or(0, |it| it.get() as u32), column],
                    is_statement: row.is_stmt(),
                });
                Flaw::check_count("line table", rows.len(), crate::binary::limits::LINE_ROWS)?;
            }
        }
        rows.sort_by_key(|row| row.address);
        merged.sort_unstable_by_key(|code| code.start);
        let merged = merged.into();
        Ok(Self { rows, merged })
    }

    /// The rows that give the instructions of `code` their positions.
    fn of(&self, code: &Range<u64>) -> &[Row] {
        let first = self.rows.partition_point(|row| row.address <= code.start);
        let end = self.rows.partition_point(|row| row.address < code.end);
        &self.rows[first.saturating_sub(1).min(end)..end]
    }
}

/// One entry for code of a wanted function.
struct Instance {
    origin: EntryKey,
    code: Vec<Range<u64>>,
    entry: Option<u64>,
    role: Role,
    call: Position,
    /// The calls that were inlined into it at any depth, outermost first.
    callees: Vec<Callee>,
}

struct Callee {
    code: Range<u64>,
    entry: EntryKey,
    /// The position of the call, if the instance makes it itself.
    call: Option<Position>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The function's out-of-line code, or a piece of that which GCC has split off and put back.
    OwnCode,
    Recursive,
    Copy,
}

/// The instances of the wanted functions in one unit.
struct Instances<'a, 'w> {
    wanted: &'w HashMap<EntryKey, usize>,
    descriptions: HashMap<EntryKey, Description<'a>>,
    all: Vec<Instance>,
}

impl<'a, 'w> Instances<'a, 'w> {
    fn read(
        unit: &Unit<'a>,
        declarations: &mut Declarations<'a>,
        wanted: &'w HashMap<EntryKey, usize>,
    ) -> Result<Self, Flaw> {
        let mut descriptions = HashMap::new();
        for origin in wanted.keys() {
            descriptions.insert(*origin, declarations.describe(*origin)?);
        }
        let (mut all, mut size) = (Vec::<Instance>::new(), 0);
        // The context says whether a function is live, and which instance it is.
        unit.for_each_function(|entry, ancestors: &[(bool, Option<usize>)]| {
            let is_call = entry.tag() == gimli::DW_TAG_inlined_subroutine;
            let (is_live, _) = ancestors.last().copied().unwrap_or_default();
            let around = ancestors.iter().rev().take(MAX_NESTING).map(|(_, it)| *it);
            let is_inside = around.clone().any(|it| it.is_some());
            let origin = unit.reference(entry, gimli::DW_AT_abstract_origin);
            let origin = origin.filter(|it| wanted.contains_key(it));
            if is_call && !(is_live && (origin.is_some() || is_inside)) {
                return Ok((is_live, None));
            }
            let (code, call) = (unit.code_of(entry)?, call_of(entry));
            charge(
                &mut size,
                size_of::<Instance>() + 2 * size_of_val(&code[..]),
            )?;
            // A piece that GCC has split off and put back is no callee, and its lines are the copy's.
            let is_callee = is_call && origin.is_none_or(|it| !descriptions[&it].is_rejoined(call));
            let callers = around
                .clone()
                .filter(|it| it.is_none_or(|it| all[it].role != Role::OwnCode));
            for (depth, outer) in Vec::from_iter(callers.filter(|_| is_callee))
                .into_iter()
                .enumerate()
            {
                let Some(outer) = outer.filter(|it| all[*it].role == Role::Copy) else {
                    continue;
                };
                charge(&mut size, code.len() * size_of::<Callee>())?;
                all[outer].callees.extend(code.iter().map(|code| Callee {
                    code: code.clone(),
                    entry: unit.key(entry.offset()),
                    call: (depth == 0).then_some(call),
                }));
            }
            let is_live = is_call || !code.is_empty();
            let Some(origin) = origin.filter(|_| is_live) else {
                return Ok((is_live, None));
            };
            let mut around = around.filter_map(|it| Some(all[it?].origin));
            let role = match around.find(|it| wanted[it] == wanted[&origin]) {
                _ if !is_call || descriptions[&origin].is_rejoined(call) => Role::OwnCode,
                Some(outer) if outer == origin => Role::Recursive,
                Some(_) => Role::OwnCode,
                None => Role::Copy,
            };
            let start = entry.attr_value(gimli::DW_AT_entry_pc);
            all.push(Instance {
                origin,
                code,
                entry: start.and_then(|start| unit.address(start)),
                role,
                call,
                callees: Vec::new(),
            });
            Ok((true, Some(all.len() - 1)))
        })?;
        Ok(Self {
            wanted,
            descriptions,
            all,
        })
    }

    fn add_to(
        &mut self,
        found: &mut [InlinedCopies],
        unit: &Unit<'a>,
        lines: &UnitLines,
        size: &mut u64,
    ) -> Result<(), Flaw> {
        let mut marks = self.marks(unit, lines)?;
        // LLVM leaves out what the positions of merged calls differ in.
        let has_columns = self.all.iter().any(|it| it.call[1] != 0);
        for instance in std::mem::take(&mut self.all) {
            let function = &mut found[self.wanted[&instance.origin]];
            let own_marks = marks.entry(instance.origin).or_default();
            if instance.role != Role::Copy {
                function.recursive += u64::from(instance.role == Role::Recursive);
                unit.pass.tick(own_marks.len())?;
                match own_marks.iter().position(|it| Some(*it) == instance.entry) {
                    Some(own) => _ = own_marks.remove(own),
                    None if instance.entry.is_some() => {}
                    None => own_marks.retain(|it| !holds(&instance.code, *it)),
                }
                continue;
            }
            let stretches = stretches(&instance, lines);
            unit.pass.tick(stretches.len())?;
            charge(
                size,
                size_of::<InlinedCopy>() + size_of_val(&instance.code[..]),
            )?;
            charge(size, size_of_val(&stretches[..]))?;
            // In a function that a macro defines, every statement looks like a mark.
            let declared = self.descriptions[&instance.origin].position;
            if !stretches.is_empty() && stretches.iter().all(|it| it.position == declared) {
                own_marks.clear();
            }
            function.copies.push(InlinedCopy {
                code: instance.code,
                entry: instance.entry,
                is_shared: instance.call[0] == 0 || has_columns && instance.call[1] == 0,
                stretches,
                declared_line: declared[0],
                merged: Arc::clone(&lines.merged),
            });
        }
        for (origin, marks) in marks {
            found[self.wanted[&origin]].marks.extend(marks);
        }
        Ok(())
    }

    /// Finds the statements at the very position of each function's name.
    fn marks(
        &self,
        unit: &Unit<'a>,
        lines: &UnitLines,
    ) -> Result<HashMap<EntryKey, Vec<u64>>, Flaw> {
        let mut declared = HashMap::<Position, Vec<EntryKey>>::new();
        for (origin, it) in self.descriptions.iter().filter(|it| it.1.position[1] != 0) {
            declared.entry(it.position).or_default().push(*origin);
        }
        let mut marks = HashMap::<EntryKey, Vec<u64>>::new();
        for row in lines.rows.iter().filter(|row| row.is_statement) {
            let Some(origins) = declared.get(&row.position) else {
                continue;
            };
            let file = unit.file_name(row.file)?;
            let in_file = origins
                .iter()
                .filter(|it| self.descriptions[it].file == file);
            // The instances of a template share their position, and only a copy tells them apart.
            let origin = match Vec::from_iter(in_file)[..] {
                [] => None,
                [only] => Some(*only),
                ref several => {
                    unit.pass.tick(self.all.len())?;
                    let mut all = self.all.iter().filter(|it| several.contains(&&it.origin));
                    let begins = all.clone().find(|it| it.entry == Some(row.address));
                    let holder = begins.or_else(|| all.find(|it| holds(&it.code, row.address)));
                    holder.map(|it| it.origin)
                }
            };
            if let Some(origin) = origin {
                marks.entry(origin).or_default().push(row.address);
            }
        }
        Ok(marks)
    }
}

fn stretches(instance: &Instance, lines: &UnitLines) -> Vec<Stretch> {
    // From each address on: the innermost callee, and the instance's own call that leads to it.
    let mut callees = BTreeMap::<u64, (Option<EntryKey>, Option<Position>)>::new();
    let at = |all: &BTreeMap<u64, _>, address| {
        let last = all.range(..=address).next_back();
        last.map_or((None, None), |(_, found)| *found)
    };
    for Callee { code, entry, call } in &instance.callees {
        let ((_, outer_call), beyond) = (at(&callees, code.start), at(&callees, code.end));
        callees.extract_if(code.clone(), |_, _| true).for_each(drop);
        callees.insert(code.start, (Some(*entry), call.or(outer_call)));
        callees.insert(code.end, beyond);
    }
    let mut stretches = Vec::new();
    for code in &instance.code {
        let rows = lines.of(code);
        let starts = rows.iter().map(|row| row.address.max(code.start));
        for address in starts
            .merge(callees.range(code.clone()).map(|(at, _)| *at))
            .dedup()
        {
            let row = rows[..rows.partition_point(|row| row.address <= address)].last();
            let (callee, call) = at(&callees, address);
            let source = (callee, row.map(|row| (row.file, row.position)));
            stretches.push(Stretch {
                address,
                position: call.or(row.map(|row| row.position)).unwrap_or_default(),
                origin: BuildHasherDefault::<DefaultHasher>::default().hash_one(source),
            });
        }
    }
    stretches
}
