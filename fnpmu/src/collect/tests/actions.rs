//! The things that can happen in a simulation.

use proptest::prelude::*;

use super::FILES;

/// One thing that happens. A `usize` picks a process, a link or a function from those that exist.
#[derive(Clone, Debug)]
pub enum Action {
    Fork(usize),
    Exec(usize),
    Exit(usize),
    EndMainThread(usize),
    /// The process leaves the selection, or comes back.
    Rename(usize),
    /// The process loads the library, or unloads it.
    Load(usize, usize),
    /// A writer opens the file. With a lease it waits for the probes to go.
    Overwrite {
        file: usize,
        is_leased: bool,
    },
    /// Selects the functions whose bits are set, with probes of one of several kinds.
    Reload {
        functions: u64,
        kind: u64,
    },
    LoseRecords,
    Suspend,
    ToggleBudget,
    ChangeLevel(usize),
    ToggleWindow(usize),
    CloseLink(usize),
    /// The executor does one batch.
    Advance,
    /// The collector reads its records, and does this many tasks.
    Collect(usize),
    Wait,
    /// Everything that is under way is finished.
    Settle,
}

pub fn action() -> impl Strategy<Value = Action> {
    let pick = || 0..64usize;
    let overwrite = |(file, is_leased)| Action::Overwrite { file, is_leased };
    let reload = |(a, b, kind): (u64, u64, u64)| Action::Reload {
        functions: a | b,
        kind,
    };
    prop_oneof![
        2 => pick().prop_map(Action::Fork),
        1 => pick().prop_map(Action::Exec),
        1 => pick().prop_map(Action::Exit),
        1 => pick().prop_map(Action::EndMainThread),
        2 => pick().prop_map(Action::Rename),
        4 => (pick(), 1..FILES).prop_map(|(process, file)| Action::Load(process, file)),
        2 => (0..FILES, any::<bool>()).prop_map(overwrite),
        2 => (any::<u64>(), any::<u64>(), 0..2u64).prop_map(reload),
        1 => Just(Action::LoseRecords),
        1 => Just(Action::Suspend),
        1 => Just(Action::ToggleBudget),
        2 => pick().prop_map(Action::ChangeLevel),
        2 => pick().prop_map(Action::ToggleWindow),
        6 => pick().prop_map(Action::CloseLink),
        6 => Just(Action::Advance),
        8 => (0..4usize).prop_map(Action::Collect),
        1 => Just(Action::Wait),
        3 => Just(Action::Settle),
    ]
}
