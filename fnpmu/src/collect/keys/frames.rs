//! Names the frames and the call sites of one object.

use std::collections::HashMap;
use std::sync::Arc;

use crate::binary::{LinkAddress, Object};
use crate::code::Symbolizer;

pub struct FrameNames {
    symbolizer: Symbolizer,
    with_inlined: bool,
    known: HashMap<u64, Arc<[Arc<str>]>>,
}

/// Whether an inlined frame is that of the row with this label, or the body of that `async fn`.
fn is_frame_of(frame: &str, label: &str) -> bool {
    (frame.strip_prefix(label)).is_some_and(|rest| rest.is_empty() || rest.starts_with("::{"))
}

impl FrameNames {
    pub fn new(object: Arc<Object>, with_inlined: bool) -> Self {
        Self {
            with_inlined: with_inlined && object.has_line_tables(),
            symbolizer: Symbolizer::new(object),
            known: HashMap::new(),
        }
    }

    pub fn object(&self) -> &Arc<Object> {
        &self.symbolizer.object
    }

    /// The label and the start of the function at `address`. One without a name is labelled by a
    /// pattern that selects it.
    fn function(&self, address: LinkAddress) -> (String, LinkAddress) {
        let object = self.object();
        let start = || self.symbolizer.start_of(address).unwrap_or(address);
        match self.symbolizer.symbol_at(address) {
            Some(symbol) if object.symbol_at(address).is_some() => {
                (object.display_name(&symbol), symbol.address)
            }
            Some(symbol) => (object.display_name(&symbol), start()),
            None => (format!("{}:{}", object.label(), start()), start()),
        }
    }

    /// The function at `address`, and then the calls that are inlined there.
    pub fn frames(&mut self, address: u64) -> Arc<[Arc<str>]> {
        if let Some(known) = self.known.get(&address) {
            return Arc::clone(known);
        }
        let at = LinkAddress(address);
        let inlined = self.with_inlined.then(|| self.object().inlined_at(at));
        let inlined = inlined.into_iter().flatten().rev().map(|it| it.function);
        let frames = [self.function(at).0]
            .into_iter()
            .chain(inlined)
            .map(Arc::from);
        Arc::clone(self.known.entry(address).or_insert(frames.collect()))
    }

    /// The frames around the inlined copy of `label` at `address`, or all if there is none.
    pub fn frames_around(&mut self, address: u64, label: &str) -> Vec<Arc<str>> {
        let mut frames = self.frames(address).to_vec();
        let own = frames[1..].iter().rposition(|it| is_frame_of(it, label));
        frames.truncate(own.map_or(frames.len(), |own| own + 1));
        frames
    }

    /// The place of the call whose last byte is at `address`.
    pub fn site(&self, address: u64) -> String {
        let at = LinkAddress(address);
        self.object().instruction_location(at).unwrap_or_else(|| {
            let (function, start) = self.function(at);
            format!("{function}+{}", address + 1 - start.0)
        })
    }

    /// The place of the call that the inlined copy of `label` at `address` stands for.
    pub fn site_of_copy(&self, address: u64, label: &str) -> String {
        let mut inlined = self.object().inlined_at(LinkAddress(address)).into_iter();
        let own = inlined.find(|it| is_frame_of(&it.function, label));
        own.and_then(|it| it.called_at)
            .unwrap_or_else(|| self.site(address))
    }
}
