//! The probes in a function's inlined copies, and those that count a coroutine's runs.

use fnpmu_common::{Epilogue, FunctionId, Probe};

use super::Point;
use crate::code::{Begin, Crossing, Start};
use crate::kernel::Program;
use crate::plan::{Plan, Role};

pub(super) fn point(plan: &Plan, base: Probe, role: Role, crossing: &Crossing) -> Point {
    let (begins, end) = (crossing.begin.is_some(), crossing.end);
    let is_guarded = role == Role::Inside && !plan.opens_enclosing(&crossing.site);
    let probe = base
        .with(Probe::COPY, true)
        .with(Probe::BEGINS, begins)
        .with(Probe::REENTERS, crossing.begin == Some(Begin::UnlessOpen))
        .with(Probe::ENDS, end.is_some())
        .with(Probe::CUT, end.is_some_and(|it| it.cut))
        .with(Probe::ENCLOSES, role == Role::Encloses)
        .with(Probe::INSIDE, is_guarded);
    let program = if begins {
        Program::Pass
    } else {
        Program::EndPass
    };
    Point {
        epilogue: crossing.entry_sp.epilogue(end.and_then(|it| it.condition)),
        ..Point::at(plan, program, &crossing.site, probe)
    }
}

pub(super) fn start(plan: &Plan, function: FunctionId, role: Role, start: &Start) -> Point {
    let probe = Probe::new(function).with(Probe::INSIDE, role == Role::Inside);
    let state = start.state.map(|it| Epilogue::state_at(it.base, it.offset));
    Point {
        epilogue: state.unwrap_or_default(),
        ..Point::at(plan, Program::Start, &start.site, probe)
    }
}
