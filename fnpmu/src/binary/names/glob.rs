//! Whole-name matching with `*` and `?`, for languages whose names hold stars of their own.

use super::spelling::is_word;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token {
    Literal(char),
    One,
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(Vec<Token>);

impl Glob {
    /// A star is literal after a backslash, and where it can only be part of the name: in
    /// `operator*`, in a pointer type such as `f(char*)`, and in a Go receiver such as `(*T)`.
    pub fn parse(text: &str) -> Glob {
        let mut tokens = Vec::new();
        let (mut depth, mut in_receiver) = (0usize, false);
        let mut chars = text.char_indices();
        while let Some((at, c)) = chars.next() {
            let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
            tokens.push(match c {
                '\\' => Token::Literal(chars.next().map_or(c, |(_, escaped)| escaped)),
                '?' => Token::One,
                '*' => {
                    let after_type = matches!(
                        tokens.last(),
                        Some(&Token::Literal(c)) if is_word(c) || matches!(c, '>' | '*')
                    );
                    let literal = ends_with_operator(before)
                        || (before.ends_with(".(") && after.starts_with(is_word))
                        || (depth > 1 && before.ends_with('(') && after.starts_with(")("))
                        || (depth > 0 && after_type && !in_receiver);
                    match literal {
                        true => Token::Literal(c),
                        false => Token::Any,
                    }
                }
                _ => {
                    match c {
                        '(' | '<' if !ends_with_operator(before) || c == '(' => depth += 1,
                        ')' | '>' => depth = depth.saturating_sub(1),
                        _ => {}
                    }
                    if matches!(c, '(' | ')') {
                        in_receiver = c == '(' && before.ends_with('.');
                    }
                    Token::Literal(c)
                }
            });
        }
        tokens.dedup_by(|a, b| (*a, *b) == (Token::Any, Token::Any));
        Glob(tokens)
    }

    /// Matches all of `name`. Only the last star is retried, so the time is at most quadratic.
    pub fn matches(&self, name: &str) -> bool {
        let (mut tokens, mut rest) = (&self.0[..], name.chars());
        let mut retry = None;
        loop {
            if let [Token::Any, after @ ..] = tokens {
                if after.is_empty() {
                    return true;
                }
                tokens = after;
                retry = Some((tokens, rest.clone()));
            }
            match (tokens, rest.next()) {
                ([], None) => return true,
                (_, None) => return false,
                ([Token::One, after @ ..], _) => tokens = after,
                ([Token::Literal(wanted), after @ ..], Some(c)) if *wanted == c => tokens = after,
                _ => {
                    let Some((again, from)) = &mut retry else {
                        return false;
                    };
                    from.next();
                    (tokens, rest) = (*again, from.clone());
                }
            }
        }
    }
}

/// Returns whether the character after `text` would belong to an operator's name.
fn ends_with_operator(text: &str) -> bool {
    let shorter = text.strip_suffix("->").or(text.strip_suffix('<'));
    let before = shorter.unwrap_or(text).strip_suffix("operator");
    before.is_some_and(|before| !before.ends_with(is_word))
}
