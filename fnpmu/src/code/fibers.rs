//! The functions that switch between user-space fibers, and the probes that follow them.
//!
//! A switch that is not followed shows only in the stack pointer: a probe is hit over 8 MiB from an
//! open call, or a call returns after a probe was hit above it. From then on in that thread, any probe
//! more than 4 KiB above an open call is taken for a switch.

use super::decode::{Effect, Flow, Sum};
use super::program::Program;
use super::{ObjectIndex, Site};
use crate::binary::Object;

/// How a function that fnpmu can follow is told which fiber comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    SwapContext,
    SetContext,
    /// Boost.Context pushes this many bytes, and names a fiber by its stack pointer after that.
    Fcontext(u32),
}

const UCONTEXT: [(&str, Switch); 2] = [
    ("swapcontext", Switch::SwapContext),
    ("setcontext", Switch::SetContext),
];
/// PHP and brpc have their own copies of Boost.Context.
const FCONTEXT: [&str; 3] = ["jump_fcontext", "ontop_fcontext", "bthread_jump_fcontext"];
#[rustfmt::skip]
const UNFOLLOWED: [&str; 7] = [
    "libucontext_swapcontext", "coctx_swap", "co_switch", "coro_transfer", "coroutine_transfer",
    "acosw", "_mco_switch",
];

/// What a process's files show of its fibers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fibers {
    pub switches: Vec<(Site, Switch)>,
    /// It has a way to switch that has no probe.
    pub has_unfollowed: bool,
}

/// Whether the object calls `swapcontext` or `setcontext`. The C library defines them in every
/// process, and OpenSSL's `setcontext` serves only engines that offload work.
fn uses_ucontext(object: &Object) -> bool {
    let is_openssl = !object.symbols_named("ASYNC_start_job").is_empty();
    let has = |name: &str| {
        object.imports().iter().any(|it| it == name)
            || object.is_executable() && !object.symbols_named(name).is_empty()
    };
    !object.label().starts_with("libc.") && (has("swapcontext") || has("setcontext") && !is_openssl)
}

/// Whether the object switches fibers by a function of another file.
pub fn imports_fiber_switch(object: &Object) -> bool {
    let imports = |name: &str| object.imports().iter().any(|it| it == name);
    FCONTEXT.into_iter().any(imports)
        || uses_ucontext(object) && UCONTEXT.iter().any(|it| imports(it.0))
}

impl Fibers {
    pub(super) fn of(program: &Program) -> Self {
        let mut fibers = Self::default();
        let objects = || program.images.iter().map(|it| &*it.object);
        let ucontext = UCONTEXT.iter().filter(|_| objects().any(uses_ucontext));
        let ucontext = ucontext.map(|(name, switch)| (*name, Some(*switch)));
        for (name, switch) in ucontext.chain(FCONTEXT.map(|name| (name, None))) {
            for (index, object) in objects().enumerate() {
                for symbol in object.symbols_named(name) {
                    match first_site(program, ObjectIndex(index), symbol.address.0, switch) {
                        Some(found) if fibers.switches.contains(&found) => {}
                        Some(found) => fibers.switches.push(found),
                        None => fibers.has_unfollowed = true,
                    }
                }
            }
        }
        // A goroutine's clock runs on its thread's, which a switch of fibers would move.
        if objects().any(|it| it.go().is_some()) {
            fibers.has_unfollowed |= !std::mem::take(&mut fibers.switches).is_empty();
        }
        let has = |object: &Object, name| !object.symbols_named(name).is_empty();
        fibers.has_unfollowed |= objects().any(|it| UNFOLLOWED.iter().any(|name| has(it, name)));
        fibers
    }
}

/// The first safe site of a switch, while its arguments and the stack pointer are as it was called.
fn first_site(
    program: &Program,
    object: ObjectIndex,
    address: u64,
    known: Option<Switch>,
) -> Option<(Site, Switch)> {
    let image = program.image(object);
    let code = super::decode::sweep(image.object.arch(), address, &image.read_some(address, 256));
    let stack = image.convention.stack;
    let [first, second, ..] = image.convention.arguments;
    let kept = 1 << stack | 1 << first | 1 << second;
    let leading = code
        .iter()
        .position(|it| it.flow != Flow::Next || it.writes() & kept != 0);
    let mut sites = code.iter().take(leading? + 1);
    let site = sites.find_map(|it| program.site(object, it.into()))?;
    let mut pushed = 0i64;
    let mut effects = code.iter().flat_map(|it| it.effects());
    let frame = effects.find_map(|effect| match effect {
        Effect::Assign(to, Sum { base, offset, .. }) if to == stack => {
            pushed = pushed.saturating_sub(if base == Some(stack) { offset } else { 0 });
            (base == Some(first)).then_some(pushed)
        }
        _ => None,
    });
    let fcontext = || Some(Switch::Fcontext(frame?.try_into().ok()?));
    Some((site, known.or_else(fcontext)?))
}
