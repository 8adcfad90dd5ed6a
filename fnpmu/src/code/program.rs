//! The objects of a process, with a summary of each function that has been looked at.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use super::flow::{Body, Graph, Point};
use super::image::{Callee, Image, too_large};
use super::short_name::readable;
use super::{Conditions, ObjectIndex, Site, Skip};
use crate::binary::{LinkAddress, Object, SymbolKind};
use crate::model::SkipKind;

/// The work allowed for planning one function, with all that it calls: a few seconds at worst.
const MAX_WORK: usize = 10_000_000;

/// The first instruction of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    pub object: ObjectIndex,
    pub address: u64,
}

/// The functions that a call may arrive at.
#[derive(Clone, Default)]
pub struct Targets {
    pub functions: Vec<Function>,
    /// The call cannot arrive at any other function.
    pub complete: bool,
    /// How many symbols the functions come from. An IFUNC is one symbol with several functions.
    pub definitions: usize,
}

pub struct Program {
    pub images: Vec<Image>,
    pub conditions: Conditions,
    bodies: HashMap<Function, Result<Arc<Body>, Skip>>,
    graphs: HashMap<Function, Arc<Graph>>,
    imports: HashMap<String, Targets>,
    work_left: usize,
}

impl Program {
    pub fn new(objects: Vec<Arc<Object>>, conditions: Conditions) -> Program {
        Program {
            images: objects.into_iter().map(Image::new).collect(),
            conditions,
            bodies: HashMap::new(),
            graphs: HashMap::new(),
            imports: HashMap::new(),
            work_left: MAX_WORK,
        }
    }

    pub fn reset_work_limit(&mut self) {
        self.work_left = MAX_WORK;
    }

    pub fn image(&self, object: ObjectIndex) -> &Image {
        &self.images[object.0]
    }

    pub fn body(&mut self, function: Function) -> Result<Arc<Body>, Skip> {
        self.sized_body(function, 0)
    }

    /// Analyses a function. `size` is used only where the object itself does not know the
    /// function's bounds.
    pub fn sized_body(&mut self, function: Function, size: u64) -> Result<Arc<Body>, Skip> {
        if let Some(known) = self.bodies.get(&function) {
            return known.clone();
        }
        if self.work_left == 0 {
            return Err(too_large());
        }
        let (image, start) = (&self.images[function.object.0], function.address);
        let code = match image.bounds(start) {
            Some(code) if code.start == start => code,
            _ if size > 0 => start..start.saturating_add(size),
            // A second entry into a function must be on that function's instruction boundaries.
            Some(code) if image.sweep(&code)?.iter().any(|i| i.address == start) => start..code.end,
            _ => {
                return Err(SkipKind::NoBounds.because("it has neither a size nor unwind data"));
            }
        };
        let had_all = self.work_left == MAX_WORK;
        let body = Body::analyse(image, code, &mut self.work_left).map(Arc::new);
        if self.work_left > 0 || had_all {
            self.bodies.insert(function, body.clone());
        }
        body
    }

    /// The control-flow graph of the function that runs `address`, which may lie in a part that was
    /// split off from it.
    pub fn graph_around(&mut self, object: ObjectIndex, address: u64) -> Result<Arc<Graph>, Skip> {
        let image = &self.images[object.0];
        let code = image.function_around(address)?;
        let mut graph_of = |code: Range<u64>| {
            let address = code.start;
            Ok(Arc::clone(
                match self.graphs.entry(Function { object, address }) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(Arc::new(Graph::of(image, code, &mut self.work_left)?))
                    }
                },
            ))
        };
        let cold = image
            .name(code.start)
            .filter(|_| image.is_cold_part(code.start));
        let Some(owner) = cold.and_then(|name| name.split(".cold").next()) else {
            return graph_of(code);
        };
        image
            .object
            .symbols_named(owner)
            .into_iter()
            .filter_map(|symbol| graph_of(image.bounds(symbol.address.0)?).ok())
            .find(|graph| {
                graph
                    .instructions
                    .iter()
                    .any(|it| code.contains(&it.address))
            })
            .ok_or_else(|| SkipKind::NotAFunction.because("no function is seen to lead to it"))
    }

    /// The start of the function that runs `address`, which may lie in a part that was split off.
    pub fn owner_of(&mut self, object: ObjectIndex, address: u64) -> Option<u64> {
        let start = self.image(object).bounds(address)?.start;
        if !self.image(object).is_cold_part(start) {
            return Some(start);
        }
        self.reset_work_limit();
        Some(
            self.graph_around(object, address)
                .map_or(start, |graph| graph.start()),
        )
    }

    /// Frees the graphs, which take far more memory than summaries do.
    pub fn forget_graphs(&mut self) {
        self.graphs.clear();
    }

    pub fn targets(&mut self, object: ObjectIndex, callee: &Callee) -> Targets {
        match *callee {
            Callee::Local(address) => Targets {
                functions: vec![Function { object, address }],
                complete: true,
                definitions: 1,
            },
            Callee::Resolved(address) => self.implementations(Function { object, address }),
            // Other processes may bind the name differently.
            Callee::Import(ref name) if !self.conditions.file_wide => self.definitions(name),
            Callee::Import(_) | Callee::Unknown => Targets::default(),
        }
    }

    /// The functions that an IFUNC resolver can return.
    pub fn implementations(&mut self, resolver: Function) -> Targets {
        let Ok(body) = self.body(resolver) else {
            return Targets::default();
        };
        let functions = body.addresses_taken.iter().map(|&address| Function {
            address,
            ..resolver
        });
        Targets {
            functions: functions.collect(),
            complete: body.returns_constants && !body.addresses_taken.is_empty(),
            definitions: 1,
        }
    }

    fn definitions(&mut self, name: &str) -> Targets {
        if let Some(known) = self.imports.get(name) {
            return known.clone();
        }
        let mut symbols = Vec::new();
        for (index, Image { object, .. }) in self.images.iter().enumerate() {
            symbols.extend(object.exported(name).iter().map(|symbol| {
                let (object, address) = (ObjectIndex(index), symbol.address.0);
                (
                    Function { object, address },
                    symbol.kind == SymbolKind::Ifunc,
                )
            }));
        }
        symbols.sort_unstable();
        symbols.dedup();
        let mut targets = Targets {
            functions: Vec::new(),
            complete: !symbols.is_empty(),
            definitions: symbols.len(),
        };
        for (function, is_resolver) in symbols {
            if is_resolver {
                let implementations = self.implementations(function);
                targets.complete &= implementations.complete;
                targets.functions.extend(implementations.functions);
            } else {
                targets.functions.push(function);
            }
        }
        self.imports.insert(name.to_owned(), targets.clone());
        targets
    }

    /// The probe site at `point`, or `None` if that instruction is not safe to probe.
    pub fn site(&self, object: ObjectIndex, point: Point) -> Option<Site> {
        let address = LinkAddress(point.address);
        let image = self.image(object);
        // The kernel pushes a probed call's return address on the ordinary stack alone
        // (`branch_emulate_op` in arch/x86/kernel/uprobes.c), so the callee's `ret` would fault.
        let breaks_shadow_stack = point.is_call && self.conditions.shadow_stack;
        if breaks_shadow_stack
            || image.is_relocated(point.address)
            || image.is_restartable(point.address)
        {
            return None;
        }
        Some(Site {
            object,
            address,
            offset: image.object.file_offset(address)?,
            execution: point.probe?,
            instruction: point.mnemonic.to_string(),
        })
    }

    /// A short name for a message.
    pub fn describe(&self, function: Function) -> String {
        let image = self.image(function.object);
        match image.name(function.address) {
            Some(raw) => readable(raw),
            None => format!("the function at {:#x}", function.address),
        }
    }
}
