//! Sites that an offset or a marker gives. They are checked, and never moved.

use super::sites::first_allowed;
use crate::binary::LinkAddress;
use crate::code::decode::Flow;
use crate::code::{ObjectIndex, Planner, Site, Skip, entry, go};
use crate::model::SkipKind;

impl Planner {
    /// The site at an offset from `function`. A refusal names the nearest offsets that can be
    /// probed.
    pub fn site_at(
        &mut self,
        object: ObjectIndex,
        function: LinkAddress,
        offset: u64,
    ) -> Result<Site, Skip> {
        self.program.reset_work_limit();
        let code = self.program.image(object).function_around(function.0)?;
        let graph = self.program.graph_around(object, function.0)?;
        let earliest = first_allowed(&mut self.program, object, &graph)?;
        let address = function.0.saturating_add(offset);
        let usable = || {
            let own = graph.instructions.iter();
            own.filter(|it| (earliest.max(function.0)..code.end).contains(&it.address))
        };
        let site = |it: &_| self.program.site(object, Into::into(it));
        let why = match usable().find(|it| it.address == address) {
            Some(instruction) => match site(instruction) {
                Some(site) => return Ok(site),
                None => format!(
                    "the instruction is {}",
                    entry::unsafe_instruction(instruction)
                ),
            },
            None if address >= code.end => {
                format!("the function has only {} bytes", code.end - function.0)
            }
            None if address < earliest => "it is in Go's stack check, which can run twice".into(),
            None => "no instruction that runs starts there".into(),
        };
        let before = usable()
            .rev()
            .filter(|it| it.address < address)
            .find_map(site);
        let after = usable().filter(|it| it.address > address).find_map(site);
        let near = before
            .iter()
            .chain(&after)
            .map(|site| format!("+{} ({})", site.address.0 - function.0, site.instruction));
        Err(
            SkipKind::UnsafeSite.because(match &near.collect::<Vec<_>>()[..] {
                [] => why,
                near => format!("{why}: use {}", near.join(" or ")),
            }),
        )
    }

    /// The site of a marker's `nop`. A linear sweep of its function must confirm what its ELF note
    /// says.
    pub fn marker_site(&self, object: ObjectIndex, address: LinkAddress) -> Result<Site, Skip> {
        let image = self.program.image(object);
        let code = image.function_around(address.0)?;
        if image.is_go(address.0) {
            go::check_supported(image, code.start)?;
        }
        image
            .sweep(&code)?
            .iter()
            .find(|it| it.address == address.0 && it.padding && it.flow == Flow::Next)
            .and_then(|nop| self.program.site(object, nop.into()))
            .ok_or_else(|| {
                SkipKind::UnsafeSite.because(format!(
                    "its note points to {address}, where no plain nop starts"
                ))
            })
    }
}
