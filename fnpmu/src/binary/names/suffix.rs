//! The suffixes that compilers give to the copies and pieces of a function.

/// Which part of a function a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fragment {
    /// The function, or a specialised copy of it.
    Whole,
    /// The body, split off so that the test before it can be inlined.
    Part,
    /// Rarely run blocks, moved out of the function. They are jumped to, never called.
    Cold,
}

/// Whether a clone with these suffixes may have lost parameters, or gained others.
pub fn changes_parameters(suffixes: &str) -> bool {
    let words = ["isra", "constprop", "clone", "part", "argprom", "argelim"];
    suffixes.split('.').any(|word| words.contains(&word))
}

/// Returns the name without compiler suffixes, and the fragment that they indicate.
pub fn split(raw: &str) -> (&str, Fragment) {
    let (mut base, mut fragment) = (raw, Fragment::Whole);
    let mut rest = raw;
    while let Some((before, word)) = rest
        .rsplit_once('.')
        .filter(|(before, _)| !before.is_empty())
    {
        rest = before;
        fragment = fragment.max(match word {
            "isra" | "constprop" | "clone" | "lto_priv" | "localalias" | "llvm" | "__uniq"
            | "specialized" | "argprom" | "argelim" => Fragment::Whole,
            "part" => Fragment::Part,
            "cold" | "warm" | "eh" | "__part" => Fragment::Cold,
            // A number belongs to the word before it, unless it only tells two statics apart.
            _ if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit()) => {
                if before.contains('.') && !before.ends_with('E') {
                    continue;
                }
                Fragment::Whole
            }
            _ => break,
        });
        base = before;
    }
    (base, fragment)
}
