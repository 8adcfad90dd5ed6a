//! Probe sites for the inlined copies of functions.
//!
//! A copy has no call and no return, only instructions that the DWARF gives to it. In the graph of
//! the function that holds it, [`begins`] decides where a call of it begins, [`extent`] how far that
//! call lasts, and [`sites`] finds safe sites on the edges into and out of that extent. [`trust`]
//! says where the result is only approximate.

mod begins;
mod extent;
mod futures;
mod sites;
mod trust;

use std::collections::BTreeMap;

use super::returns::Location;
use super::{EntrySp, ObjectIndex, Planner, Site, Skip};
use crate::binary::{InlinedCopies, InlinedCopy, LinkAddress};
use crate::model::SkipKind;
pub use futures::Start;

/// A probe on the edge of one or more copies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crossing {
    pub site: Site,
    /// Finds the stack pointer with which the function that holds the copy was entered.
    pub entry_sp: EntrySp,
    pub begin: Option<Begin>,
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Begin {
    Always,
    /// The copy's own code leads here too, and that is no new call.
    UnlessOpen,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct End {
    /// For an x86-64 conditional jump, the condition code under which the call ends.
    pub condition: Option<u8>,
    /// A tail call whose callee is unknown: the call is cut short here.
    pub cut: bool,
    /// The site lies in a tail callee.
    pub borrowed: bool,
}

/// The probes for all the inlined copies of one function, and how far they can be trusted.
#[derive(Debug, Default)]
pub struct CopyProbes {
    pub crossings: BTreeMap<Location, Crossing>,
    pub starts: Vec<Start>,
    /// Some copy of a future's body has no probe for its first poll.
    pub lacks_start: bool,
    /// How many copies have probes.
    pub probed: u64,
    /// How many copies have no probes, and why the first has none.
    pub missing: u64,
    pub why_missing: Option<Skip>,
    /// Some copy holds instructions of its caller, or has left some of its own outside.
    pub is_mixed: bool,
    /// Some copy may be counted more or less often than the source calls it.
    pub is_inferred: bool,
}

impl CopyProbes {
    pub fn miss(&mut self, copies: u64, why: impl FnOnce() -> Skip) {
        self.missing += copies;
        if copies > 0 {
            self.why_missing.get_or_insert_with(why);
        }
    }
}

/// The copies of one function that are to be probed.
pub struct CopyRequest<'a> {
    pub copies: &'a InlinedCopies,
    /// The function's out-of-line code. What was inlined there from its other pieces is no new call.
    pub own_code: &'a [LinkAddress],
    /// They are the body of a Rust future.
    pub is_polled: bool,
}

/// The copies of one function within one function of the file, and GCC's marks for them.
#[derive(Default)]
struct Hosted<'a> {
    copies: Vec<&'a InlinedCopy>,
    marks: Vec<u64>,
}

fn no_code() -> Skip {
    SkipKind::Inlined.because("the compiler has left no instruction that is a copy's alone")
}

impl Planner {
    /// Plans each of `requests`. Every function that holds copies is analysed once.
    pub fn copies(&mut self, object: ObjectIndex, requests: &[CopyRequest]) -> Vec<CopyProbes> {
        let mut all = Vec::from_iter(requests.iter().map(|_| CopyProbes::default()));
        let mut hosts = BTreeMap::<u64, BTreeMap<usize, Hosted>>::new();
        for (index, (request, probes)) in requests.iter().zip(&mut all).enumerate() {
            let InlinedCopies {
                copies,
                marks,
                recursive,
            } = request.copies;
            probes.miss(*recursive, || {
                SkipKind::Inlined.because(
                    "recursion has put a copy inside the function itself, whose events include it",
                )
            });
            for copy in copies {
                let address = copy.entry.or(copy.code.first().map(|code| code.start));
                match address.and_then(|it| self.program.owner_of(object, it)) {
                    Some(host) => {
                        let hosted = hosts.entry(host).or_default().entry(index);
                        hosted.or_default().copies.push(copy);
                    }
                    None => probes.miss(1, no_code),
                }
            }
            for mark in marks {
                if let Some(host) = self.program.owner_of(object, *mark) {
                    let hosted = hosts.entry(host).or_default().entry(index);
                    hosted.or_default().marks.push(*mark);
                }
            }
        }
        for (host, functions) in hosts {
            self.program.reset_work_limit();
            let is_elsewhere =
                |(index, _): &(usize, _)| !requests[*index].own_code.contains(&LinkAddress(host));
            let host = sites::Host::of(&mut self.program, object, host);
            for (index, hosted) in functions.into_iter().filter(is_elsewhere) {
                let (probes, is_polled) = (&mut all[index], requests[index].is_polled);
                let added = host.as_ref().map_err(Skip::clone);
                let added =
                    added.and_then(|it| it.add(&mut self.program, &hosted, is_polled, probes));
                if let Err(skip) = added {
                    probes.miss(hosted.copies.len().max(hosted.marks.len()) as u64, || skip);
                }
            }
            self.program.forget_graphs();
        }
        all
    }
}
