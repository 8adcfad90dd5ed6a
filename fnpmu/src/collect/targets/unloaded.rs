//! The probes of libraries that a process has unloaded. They stay, and the kernel puts them back
//! if the library returns. Taking them off could race with that, and join the entry of one call
//! to the exit of another.

use std::collections::HashSet;
use std::sync::Arc;

use super::Layout;
use super::files::LINGER;
use crate::collect::placement::{File, Placement};
use crate::kernel::monotonic_ns;

const MAX_LAYOUTS: usize = 16;

/// The layouts that have those probes, latest first, with when each was given up.
#[derive(Default)]
pub struct Unloaded(Vec<(Arc<Layout>, u64)>);

impl Unloaded {
    pub fn layouts(&self) -> impl Iterator<Item = &Arc<Layout>> {
        self.0.iter().map(|(layout, _)| layout)
    }

    /// Follows the process from `old` to `new`, and returns the placements that stay beside those
    /// of `new`. `is_valid` tells whether a layout would still be planned as it was.
    pub fn follow(
        &mut self,
        old: Option<Arc<Layout>>,
        new: &Layout,
        is_valid: impl Fn(&Arc<Layout>) -> bool,
    ) -> Vec<Arc<Placement>> {
        let now_ns = monotonic_ns();
        self.0.splice(..0, old.map(|layout| (layout, now_ns)));
        self.0.truncate(MAX_LAYOUTS);
        let files = |layout: &Layout| Vec::from_iter(layout.objects.iter().cloned().map(File));
        let program = |layout: &Layout| layout.objects.first().map(Arc::as_ptr);
        let mut covered: HashSet<File> = files(new).into_iter().collect();
        let mut staying = Vec::new();
        self.0.retain(|(layout, since_ns)| {
            let is_recent = now_ns - since_ns < LINGER.as_nanos() as u64;
            if !is_recent || program(layout) != program(new) || !is_valid(layout) {
                return false;
            }
            let before = staying.len();
            let gone = (layout.placements.iter()).filter(|it| !covered.contains(&it.home));
            // The kernel can raise the wrong word in a file that is still being loaded.
            staying.extend(gone.filter(|it| !it.has_semaphore()).cloned());
            covered.extend(files(layout));
            staying.len() > before
        });
        staying
    }
}
