//! Fires the probes of regions.

use super::{Program, stack_top};
use crate::tests::kernel::marker_probe;
use crate::tests::model::Moment;
use crate::tests::script::{FUNCTIONS, MARKER_SET, Site, THREADS, pair};
use crate::{DropReason, Probe};

impl Program {
    pub(super) fn cross(&mut self, thread: usize, context: usize, site: Site, sp: u64) {
        let machine = self.machine;
        let (region, flags, marker) = match site {
            Site::From(region) => (region, Probe::BEGINS, None),
            Site::To(region) => (region, Probe::ENDS, None),
            Site::Both(region) => (region, Probe::BEGINS | Probe::ENDS, None),
            // Go has no markers.
            Site::Marker(_) if context >= THREADS => return,
            Site::Marker(marker) => (MARKER_SET, marker_probe(marker).0, Some(marker)),
        };
        let mut hit = self.registers(context, region, flags, (sp, 0));
        hit.probe = hit.probe.with(Probe::INSIDE, self.inside);
        let (begins, ends) = (hit.probe.has(Probe::BEGINS), hit.probe.has(Probe::ENDS));
        let counts = self.counts(context, region);

        // No call begins at the same time as a pass.
        machine.work(1);
        let moment = self.around(context, || crate::pass(machine, hit));
        machine.work(1);

        let tid = machine.state.borrow().tids[thread];
        let entry = self.as_entry(moment);
        let passes = &mut self.passes[context];
        let (mut unwound, mut no_entry) = (0, false);
        if ends {
            let ns = machine.state.borrow().first_reading_ns.unwrap();
            let exit = Moment { ns, ..moment };
            if let Some((pass, left)) = passes.end(region, sp, exit) {
                let row = pass
                    .marker
                    .zip(marker)
                    .map_or(region, |(from, to)| pair(from, to));
                self.model
                    .count(machine, (tid, row), (pass.entry, exit), pass.deductions());
                unwound += left;
            } else {
                no_entry = marker.is_none() && !self.inside;
            }
        }
        if begins {
            passes.probe(sp - 1);
            unwound += passes.unwind(region, if counts { sp } else { u64::MAX });
        }
        if let Some(call) = self.stacks[context]
            .iter()
            .rev()
            .find_map(|call| call.entry)
        {
            passes.recurse_through_call(region, call.ns);
        }
        if begins && counts {
            passes.begin(region, marker, sp, entry);
            self.recorded_entries += 1;
        }
        self.model
            .drop_passes((tid, region), DropReason::Unwound, unwound);
        self.model
            .drop_passes((tid, region), DropReason::NoEntry, no_entry.into());
    }

    pub(super) fn end_passes(&mut self, thread: usize, context: usize) {
        for region in FUNCTIONS + 1..MARKER_SET {
            while self.passes[context].depth(region) > 0 {
                self.machine.begin_step(0, &[]);
                self.cross(thread, context, Site::To(region), stack_top(context));
            }
        }
    }

    /// The daemon finds the passes that ended threads have left open, and frees their frames.
    pub(super) fn free_region_stacks(&self) {
        let mut open = 0;
        for region in self.machine.maps.region_stacks.values.take().into_values() {
            open += region.stack.depth.get() as usize;
            region.stack.release(self.machine);
        }
        assert_eq!(open, self.passes_left);
    }
}
