//! "Did you mean": the known names nearest to a mistyped one.

/// Returns the end of a message about `typed`: the nearest of `known`, or else all of them.
pub fn suggestion(typed: &str, known: &[&str]) -> String {
    match nearest(typed, known.iter().copied()).first() {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("choose from {}", known.join(", ")),
    }
}

/// Finds the choice whose name is `word`, ignoring case. The error holds a suggestion.
pub fn one_of<T: Copy>(
    word: &str,
    choices: &[T],
    name: impl Fn(T) -> &'static str,
) -> Result<T, String> {
    let names: Vec<_> = choices.iter().map(|choice| name(*choice)).collect();
    let index = names.iter().position(|it| it.eq_ignore_ascii_case(word));
    index
        .map(|index| choices[index])
        .ok_or_else(|| format!("`{word}` is not known here: {}", suggestion(word, &names)))
}

/// Returns up to three of `known`, nearest first. Names that are not plausibly meant are left out.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let typed = typed.to_lowercase();
    let allowed = (typed.len() / 3).clamp(1, 4);
    let mut found: Vec<(usize, &str)> = known
        .into_iter()
        .filter_map(|name| {
            let extra = name.len().abs_diff(typed.len());
            if extra <= allowed {
                let edits = strsim::osa_distance(&typed, &name.to_lowercase());
                if edits <= allowed {
                    return Some((edits, name));
                }
            }
            (typed.len() >= 4 && name.contains(&typed)).then_some((allowed + extra, name))
        })
        .collect();
    found.sort_unstable();
    found.dedup();
    found.into_iter().take(3).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn typos_come_before_longer_names_and_strangers_are_left_out() {
        let known = ["assoc_fnid_all", "assoc_find", "main"];
        assert_eq!(
            nearest("assoc_fnid", known),
            ["assoc_find", "assoc_fnid_all"]
        );
        assert!(nearest("zzz", known).is_empty());
    }
}
