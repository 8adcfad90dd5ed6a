//! Go: the stack-growth check, the functions that cannot be measured, and the scheduler's sites.

use super::decode::{Flow, Instruction, Operand};
use super::flow::Body;
use super::image::{Callee, Image};
use super::program::Program;
use super::{GoScheduler, ObjectIndex, Site, Skip};
use crate::binary::{Arch, LinkAddress, Object};
use crate::model::SkipKind;

/// Runtime functions that change the current goroutine, or that can run without one.
#[rustfmt::skip]
const SCHEDULER: &[&str] = &[
    "schedule", "execute", "park_m", "goexit0", "goexit1", "gosched_m", "goschedImpl",
    "goschedguarded_m", "gopreempt_m", "goyield_m", "preemptPark", "exitsyscall0", "exitsyscallNoP",
    "coroswitch_m", "newstack", "recovery", "mstart0", "mstart1", "mexit", "needm", "needAndBindM",
    "dropm", "sigtrampgo", "sigfwdgo", "sigFetchG", "badsignal", "sigprofNonGo", "sigprofNonGoPC",
    "libpreinit",
];

/// The name without the suffixes that mark a wrapper, and a function with stack arguments.
fn base_name(name: &str) -> &str {
    name.trim_end_matches(".forwarder")
        .trim_end_matches(".abi0")
}

pub fn grows_stack(name: &str) -> bool {
    matches!(
        base_name(name),
        "runtime.morestack" | "runtime.morestack_noctxt" | "runtime.morestackc"
    )
}

pub fn is_assembly(image: &Image, address: u64) -> bool {
    image.is_go(address)
        && (image
            .name(address)
            .is_some_and(|name| name.ends_with(".abi0"))
            || image
                .object
                .go()
                .is_some_and(|go| go.is_assembly(LinkAddress(address))))
}

fn called<'a>(image: &'a Image, instruction: &Instruction) -> Option<&'a str> {
    match instruction.flow {
        Flow::Call(Operand::Direct(to)) => image.name(to),
        _ => None,
    }
}

/// Whether this is the call at which the runtime resumes a function after `recover`. No jump leads
/// to it.
pub fn resumes_after_recover(image: &Image, instruction: &Instruction) -> bool {
    called(image, instruction) == Some("runtime.deferreturn")
}

/// Refuses what is known to be unmeasurable before any decoding.
pub fn check_supported(image: &Image, address: u64) -> Result<(), Skip> {
    let oldest = match image.object.arch() {
        Arch::X86_64 => 17,
        Arch::Aarch64 => 18,
    };
    if image
        .object
        .go()
        .and_then(|go| go.minor_version())
        .is_none_or(|minor| minor < oldest)
    {
        return Err(SkipKind::GoVersion.because(format!(
            "it is not known to be built by Go 1.{oldest} or later"
        )));
    }
    if is_assembly(image, address) {
        return Err(
            SkipKind::GoAssembly.because("it is Go assembly, where the goroutine is not known")
        );
    }
    let name = image
        .name(address)
        .and_then(|name| name.strip_prefix("runtime."));
    if name.is_some_and(|name| SCHEDULER.contains(&name)) {
        return Err(
            SkipKind::GoRuntime.because("it is part of Go's scheduler, and changes goroutines")
        );
    }
    Ok(())
}

/// The position in `prologue` of the first instruction after the stack-growth check.
///
/// Growing the stack restarts the function, so an earlier probe would count the call twice.
pub fn after_stack_check(
    image: &Image,
    address: u64,
    body: &Body,
    prologue: &[Instruction],
) -> Result<usize, Skip> {
    let name = image.name(address).map(base_name);
    let wraps = |callee: &Callee| match *callee {
        Callee::Local(to) => {
            to != address && name.is_some() && image.name(to) == name && !is_assembly(image, to)
        }
        _ => false,
    };
    let straight = || {
        prologue
            .iter()
            .take_while(|i| matches!(i.flow, Flow::Next | Flow::Branch { .. }))
    };
    let goroutine = 1 << image.convention.goroutine;
    if straight().any(|i| i.writes() & goroutine != 0)
        || body.callees.iter().chain(body.tail_callees()).any(wraps)
    {
        return Err(SkipKind::GoAssembly.because("it is a wrapper for callers in Go assembly"));
    }

    let leads_to_growth = |mut to: u64| {
        // The arguments are saved first, and there are at most a few dozen.
        for _ in 0..8 {
            let block = image.peek(to);
            if let Some(end) = block.iter().find(|i| i.flow != Flow::Next) {
                return called(image, end).is_some_and(grows_stack);
            }
            to = block.last().map_or(to, Instruction::end);
        }
        false
    };
    let stack = 1 << image.convention.stack;
    let checks = straight()
        .take_while(|i| i.writes() & stack == 0)
        .enumerate();
    let last = checks
        .filter(|(_, i)| i.jump_target().is_some_and(leads_to_growth))
        .last();
    let grows = body
        .callees
        .iter()
        .filter_map(|callee| image.callee_name(callee))
        .any(grows_stack);
    let start = last.map_or(0, |(position, _)| position + 1);
    let site = prologue
        .get(start)
        .map_or(u64::MAX, |instruction| instruction.address);
    // No jump may land inside the check or get around it.
    let direct = prologue[..start].iter().all(|i| {
        body.jump_targets.binary_search(&i.address).is_err()
            && i.jump_target()
                .is_none_or(|to| to > site && leads_to_growth(to))
    });
    if grows != last.is_some() || !direct {
        return Err(SkipKind::UnsafeEntry.because("its stack-growth check has an unknown form"));
    }
    Ok(start)
}

/// Whether `object` is a Go plugin, or a program that can load one. Each of these has a copy of the
/// runtime's code, but the loader binds them all to the program's data.
pub fn shares_go_runtime(object: &Object) -> bool {
    object.go().is_some() && !object.exported("runtime.mcall").is_empty()
}

/// Finds the sites of every copy of the scheduler that can switch the goroutines of `object`.
pub fn scheduler(program: &Program, object: ObjectIndex) -> Result<GoScheduler, Skip> {
    let is_shared = |object| shares_go_runtime(&program.image(object).object);
    let all = (0..program.images.len()).map(ObjectIndex);
    let copies = all.filter(|&it| it == object || is_shared(object) && is_shared(it));
    let site = |object, name: &str| -> Result<Site, Skip> {
        let image = program.image(object);
        let mut symbols = image.object.symbols_named(&format!("{name}.abi0"));
        symbols.extend(image.object.symbols_named(name));
        // The compiler's wrapper has the same name as the assembly.
        let go = image.object.go();
        let real = symbols
            .iter()
            .find(|symbol| go.is_some_and(|go| go.is_assembly(symbol.address)));
        real.or(symbols.first().filter(|_| symbols.len() == 1))
            .and_then(|symbol| program.site(object, image.peek(symbol.address.0).first()?.into()))
            .ok_or_else(|| {
                SkipKind::GoRuntime.because(format!(
                    "goroutines cannot be followed without a probe on {name}"
                ))
            })
    };
    let (mut pause, mut resume, mut end) = (Vec::new(), Vec::new(), Vec::new());
    for copy in copies {
        pause.extend([
            site(copy, "runtime.mcall")?,
            site(copy, "runtime.morestack")?,
        ]);
        resume.push(site(copy, "runtime.gogo")?);
        let image = program.image(copy);
        let symbols = image.object.symbols_named("runtime.goexit1").into_iter();
        end.extend(
            symbols.filter_map(|it| program.site(copy, image.peek(it.address.0).first()?.into())),
        );
    }
    Ok(GoScheduler { pause, resume, end })
}
