//! The suffixes that compilers give to the copies and pieces of a function.

/// What a symbol is to the function that it is named after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The function, or a specialised copy of it.
    Whole,
    /// Its body, split off so that the test before it can be inlined.
    Part,
    /// Blocks moved out of the way. They are jumped to, never called.
    NoEntry,
}

/// The name without such suffixes, and the role that they tell of.
pub fn split(raw: &str) -> (&str, Role) {
    let (mut base, mut role) = (raw, Role::Whole);
    let mut rest = raw;
    while let Some((before, word)) = rest.rsplit_once('.').filter(|split| !split.0.is_empty()) {
        rest = before;
        role = role.max(match word {
            "isra" | "constprop" | "clone" | "lto_priv" | "localalias" | "llvm" | "__uniq"
            | "specialized" | "argprom" | "argelim" => Role::Whole,
            "part" => Role::Part,
            "cold" | "warm" | "eh" | "__part" => Role::NoEntry,
            // A number belongs to the word before it, unless it only tells two statics apart.
            _ if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit()) => {
                if before.contains('.') && !before.ends_with('E') {
                    continue;
                }
                Role::Whole
            }
            _ => break,
        });
        base = before;
    }
    (base, role)
}
