//! Which functions the user wants, and how.

use super::{Key, Keys, Origin, Region};
use crate::binary::Pattern;
use crate::code::ExitChoice;
use crate::error::Usage;

const DEFAULT_MAX_FUNCTIONS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Request {
    pub patterns: Vec<Pattern>,
    pub regions: Vec<Region>,
    /// The pattern of `--inside`, which is also in `patterns`. Everything else counts only inside
    /// calls of its functions.
    pub inside: Option<Pattern>,
    /// The functions and markers that keys take their values from are in `patterns` and `regions`.
    pub keys: Keys,
    pub exit: ExitChoice,
    /// Whether a function's inlined copies are counted too.
    pub inlined: bool,
    pub max_functions: usize,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            patterns: Vec::new(),
            regions: Vec::new(),
            inside: None,
            keys: Keys::default(),
            exit: ExitChoice::default(),
            inlined: true,
            max_functions: DEFAULT_MAX_FUNCTIONS,
        }
    }
}

impl Request {
    /// Replaces the patterns. What `--inside` and the keys name stays selected in any case.
    #[must_use]
    pub fn with_patterns(mut self, patterns: Vec<Pattern>) -> Self {
        fn add<T: Clone + PartialEq>(list: &mut Vec<T>, item: &T) {
            list.extend((!list.contains(item)).then(|| item.clone()));
        }
        self.patterns = patterns;
        self.inside
            .iter()
            .for_each(|it| add(&mut self.patterns, it));
        for (_, key) in self.keys.numbered() {
            match key.origin() {
                Some(Origin::Function(pattern, _)) => add(&mut self.patterns, &**pattern),
                Some(Origin::Marker(region, _)) => add(&mut self.regions, &**region),
                _ => {}
            }
        }
        self
    }

    #[must_use]
    pub fn with_keys(mut self, keys: Keys) -> Self {
        let patterns = std::mem::take(&mut self.patterns);
        Self { keys, ..self }.with_patterns(patterns)
    }

    /// Refuses settings that do not go together.
    pub fn check(&self) -> Result<(), Usage> {
        match self.exit == ExitChoice::Uretprobe && self.keys.has_stack() {
            true => Err(Usage(
                "a uretprobe replaces the return addresses that the key `stack` needs: remove \
                 --exit-probe uretprobe, or `exit_probe: uretprobe` from the configuration"
                    .into(),
            )),
            false => Ok(()),
        }
    }

    /// The kind of exit probes. Only at the return itself is the result sure to be in its register.
    pub(super) fn exit_choice(&self) -> ExitChoice {
        match self.exit {
            ExitChoice::Auto if self.keys.any(Key::is_result) => ExitChoice::Ret,
            chosen => chosen,
        }
    }
}
