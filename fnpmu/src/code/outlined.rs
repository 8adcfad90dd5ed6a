//! OpenMP bodies that an older Clang has outlined under names which do not tell their function.

use std::collections::BTreeSet;

use super::program::Function;
use super::{ObjectIndex, Planner};
use crate::binary::LinkAddress;

impl Planner {
    /// Those whose address the function at `address` passes to the runtime, nested ones included.
    pub fn outlined_bodies(
        &mut self,
        object: ObjectIndex,
        address: LinkAddress,
    ) -> BTreeSet<LinkAddress> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![address.0]);
        while let Some(address) = pending.pop() {
            self.program.reset_work_limit();
            let body = self.program.body(Function { object, address });
            let image = self.program.image(object);
            for taken in body.iter().flat_map(|it| &it.addresses_taken) {
                let name = image.name(*taken).unwrap_or_default();
                let is_outlined =
                    name.starts_with(".omp_outlined.") || name.starts_with(".omp_task_entry.");
                if is_outlined && found.insert(LinkAddress(*taken)) {
                    pending.push(*taken);
                }
            }
        }
        found
    }
}
