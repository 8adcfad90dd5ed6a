//! Modifiers: the letters after an event, such as `:uk`.

use super::Encoding;

/// The modifiers that change what is counted, in the order of a canonical name.
const COUNTING: &str = "ukhIGH";
/// Pinned, weak group and BPF-aggregated. They are ignored, as fnpmu's counters already behave so.
const IMPLIED: &str = "DWb";
const SAMPLING: &str = "pPSR";

/// A set of the letters in `COUNTING`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modifiers(u8);

impl Modifiers {
    /// Returns whether perf would take all of `text` as modifiers.
    pub fn spelled_by(text: &str) -> bool {
        let known = |c| c == 'e' || [COUNTING, IMPLIED, SAMPLING].iter().any(|s| s.contains(c));
        !text.is_empty() && text.chars().all(known)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut bits = 0;
        for letter in text.chars() {
            if let Some(position) = COUNTING.find(letter) {
                bits |= 1 << position;
            } else if SAMPLING.contains(letter) {
                return Err(format!(
                    "the modifier `{letter}` is for sampling, and fnpmu counts every event: leave it out"
                ));
            } else if letter == 'e' {
                return Err(
                    "the modifier `e` would take the whole PMU from other events: leave it out"
                        .into(),
                );
            } else if !IMPLIED.contains(letter) {
                return Err(format!(
                    "`{letter}` is not a modifier: use u (user), k (kernel), h (hypervisor), \
                     I (not idle), G (guest) or H (host)"
                ));
            }
        }
        Ok(Self(bits))
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Adds `u` where no privilege level is named: in kernel mode the probes outweigh the function.
    pub fn or_user(self) -> Self {
        match self.has_any("ukh") {
            true => self,
            false => Self(self.0 | 1),
        }
    }

    pub fn apply(self, encoding: &mut Encoding) {
        let levels = self.has_any("ukh");
        encoding.exclude_user = levels && !self.has_any("u");
        encoding.exclude_kernel = levels && !self.has_any("k");
        encoding.exclude_hv = levels && !self.has_any("h");
        encoding.exclude_idle = self.has_any("I");
        encoding.exclude_host = self.has_any("G") && !self.has_any("H");
        // Perf leaves guests out of a bare event, and out of one that counts user mode.
        encoding.exclude_guest = !self.has_any("G") && (self.0 == 0 || self.has_any("uH"));
    }

    /// Returns `name` with these modifiers, spelled so that perf reads it back.
    pub fn suffixed(self, name: &str) -> String {
        let letters: String = self.letters().collect();
        match letters.is_empty() || name.ends_with('/') {
            true => format!("{name}{letters}"),
            false => format!("{name}:{letters}"),
        }
    }

    fn letters(self) -> impl Iterator<Item = char> {
        let held = move |(position, letter)| (self.0 >> position & 1 == 1u8).then_some(letter);
        COUNTING.char_indices().filter_map(held)
    }

    fn has_any(self, letters: &str) -> bool {
        self.letters().any(|letter| letters.contains(letter))
    }
}
