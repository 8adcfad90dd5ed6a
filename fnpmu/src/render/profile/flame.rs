//! Folded stacks, and the flame graph that inferno draws of them.

use std::collections::BTreeMap;
use std::io;

use inferno::flamegraph::{self, Options, TextTruncateDirection};
use itertools::Itertools;

use super::{Profile, Quantity};
use crate::text::printable;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlameGraph {
    /// It can be zoomed and searched.
    Interactive,
    /// It has no script, and is this many pixels wide.
    Still(usize),
}

/// Keeps a frame from being read as two, as a comment, or as a second count.
fn frame(text: &str) -> String {
    let text = printable(text).replace(';', ",");
    let text = text.trim().trim_start_matches("# ");
    match text.rsplit_once(' ') {
        Some((rest, last)) if last.parse::<f64>().is_ok() => format!("{rest}_{last}"),
        _ => text.to_owned(),
    }
}

impl Profile<'_> {
    /// A line for each stack, with its count of the first event. Keys that name no frame are its
    /// outermost frames.
    pub fn folded(&self) -> String {
        let (quantity, mut lines) = (self.leading(), BTreeMap::<_, u64>::new());
        for sample in &self.samples {
            let labels = sample
                .labels
                .iter()
                .map(|(key, value)| frame(&format!("{key}={value}")));
            let stack = labels
                .chain(sample.frames.iter().map(|it| frame(it)))
                .join(";");
            *lines.entry(stack).or_default() += sample.values[quantity];
        }
        let lines = lines.into_iter().filter(|(_, value)| *value > 0);
        lines
            .map(|(stack, value)| format!("{stack} {value}\n"))
            .collect()
    }

    pub fn flame_graph(&self, kind: FlameGraph) -> io::Result<Vec<u8>> {
        let quantity = self.quantities[self.leading()];
        let name = match quantity {
            Quantity::Wall => "Wall time".into(),
            _ => printable(quantity.name()),
        };
        let mut options = Options::default();
        options.title = [&*name].into_iter().chain(self.method).join(", ");
        options.subtitle = Some(printable(&format!("{}, {}", self.host, self.started)).into());
        options.count_name = if quantity.is_time() {
            "ns".into()
        } else {
            name.into_owned()
        };
        options.deterministic = true;
        options.text_truncate_direction = TextTruncateDirection::Right;
        if let FlameGraph::Still(width) = kind {
            (options.no_javascript, options.image_width) = (true, Some(width));
        }
        let (folded, mut svg) = (self.folded(), Vec::new());
        if folded.is_empty() {
            return Err(io::Error::other(
                "nothing was counted, so there is no flame graph",
            ));
        }
        flamegraph::from_lines(&mut options, folded.lines(), &mut svg)?;
        Ok(svg)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_frame_stays_one_frame() {
        let frames = ["f([u8; 4])", "a\nb", "LIMIT 10", "# x"].map(super::frame);
        assert_eq!(frames, ["f([u8, 4])", "a\\nb", "LIMIT_10", "x"]);
    }
}
