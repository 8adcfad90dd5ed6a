//! Probe sites in the middle of functions.

use super::decode::Flow;
use super::skip::Obstacle;
use super::{ObjectIndex, Scope, Site, Skip, go};
use crate::binary::LinkAddress;

impl Scope {
    /// The site at exactly `address`.
    pub fn site_at(&mut self, object: ObjectIndex, address: LinkAddress) -> Result<Site, Skip> {
        self.program.refuel();
        let graph = self.program.graph_around(object, address.0)?;
        let image = self.program.image(object);
        if image.is_go(address.0) {
            go::admit(image, graph.instructions[graph.entry].address)?;
        }
        let _ = (&graph.next, &graph.previous, &graph.exits, graph.is_partial);
        let node = graph.node_at(address.0);
        let node =
            node.ok_or_else(|| Obstacle::UnsafeSite.because("no instruction starts there"))?;
        (self
            .program
            .site(object, (&graph.instructions[node]).into()))
        .ok_or_else(|| Obstacle::UnsafeSite.because("it is not safe to probe"))
    }

    /// A marker's `nop`. Its note and a sweep of its function are the two witnesses of it.
    pub fn marker_site(&self, object: ObjectIndex, address: LinkAddress) -> Result<Site, Skip> {
        let image = self.program.image(object);
        let code = image.bounds(address.0).ok_or_else(|| {
            Obstacle::NoBounds.because("it is in no function that has a size or unwind data")
        })?;
        if image.is_go(address.0) {
            go::admit(image, code.start)?;
        }
        let swept = image.sweep(&code)?;
        (swept.iter())
            .find(|it| it.address == address.0 && it.padding && it.flow == Flow::Next)
            .and_then(|nop| self.program.site(object, nop.into()))
            .ok_or_else(|| {
                Obstacle::UnsafeSite.because(format!(
                    "its note points to {address}, where no plain nop starts"
                ))
            })
    }
}
