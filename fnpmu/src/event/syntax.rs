//! Splits an event list into its parts, without looking any name up.

use std::fmt;

use super::modifiers::Modifiers;
use super::watchpoint::Watchpoint;

const MAX_LIST_BYTES: usize = 16 * 1024;

/// One event, as written.
#[derive(Debug)]
pub struct Spec<'a> {
    pub text: &'a str,
    pub head: Head<'a>,
    /// The terms between slashes, if there are slashes, without `name=`.
    pub terms: Option<Vec<Term<'a>>>,
    /// The value of `name=`.
    pub label: Option<&'a str>,
    pub modifiers: Modifiers,
}

#[derive(Debug)]
pub enum Head<'a> {
    /// An event or a PMU.
    Name(&'a str),
    Watchpoint(Watchpoint<'a>),
}

#[derive(Clone, Copy, Debug)]
pub struct Term<'a> {
    pub key: &'a str,
    pub value: Option<&'a str>,
}

impl<'a> Term<'a> {
    /// Makes a term without a value, such as an event's name.
    pub fn bare(key: &'a str) -> Self {
        Term { key, value: None }
    }
}

impl fmt::Display for Term<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.map(|value| (value, number(value))) {
            None => f.write_str(self.key),
            Some((_, Some(number))) => write!(f, "{}={number:#x}", self.key),
            Some((word, None)) => write!(f, "{}={word}", self.key),
        }
    }
}

/// Parses a list into its groups. An event outside braces is a group of one.
pub fn parse(list: &str) -> Result<Vec<Vec<Spec<'_>>>, String> {
    if list.len() > MAX_LIST_BYTES {
        return Err(format!(
            "an event list may have at most {MAX_LIST_BYTES} bytes"
        ));
    }
    let items = split(list).map_err(|why| error_in(list, &why))?;
    items.into_iter().map(group).collect()
}

/// Formats an error, with the offending text before the reason.
pub fn error_in(text: &str, why: &str) -> String {
    let mut shown = String::new();
    for letter in text.chars().take(100) {
        if letter.is_control() {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    format!("event `{shown}`: {why}")
}

/// Parses a decimal number, or a hexadecimal one after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => in_radix(digits, 16),
        None => in_radix(text, 10),
    }
}

/// Parses the code in `rNNN` or `r0xNNN`.
pub fn raw_code(text: &str) -> Option<u64> {
    let digits = text.strip_prefix('r')?;
    in_radix(digits.strip_prefix("0x").unwrap_or(digits), 16)
}

fn in_radix(digits: &str, radix: u32) -> Option<u64> {
    u64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))
}

/// Parses terms of the form `key[=value]`, separated by commas. Sysfs describes events so too.
pub fn terms(text: &str) -> Result<Vec<Term<'_>>, String> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let mut quoted = false;
    let parts = text.split(|letter| {
        quoted ^= letter == '\'';
        letter == ',' && !quoted
    });
    parts
        .map(|part| {
            let (key, value) = match part.split_once('=') {
                Some((key, value)) => (key.trim(), Some(value.trim().trim_matches('\''))),
                None => (part.trim(), None),
            };
            if key.is_empty() || value == Some("") {
                return Err("a term is empty: write PMU/TERM=VALUE,TERM=VALUE/".to_owned());
            }
            Ok(Term { key, value })
        })
        .collect()
}

/// Splits at the commas that are outside braces, slashes and quotes.
fn split(list: &str) -> Result<Vec<&str>, String> {
    let (mut braced, mut slashed, mut quoted) = (false, false, false);
    let (mut items, mut item_start, mut event_start) = (Vec::new(), 0, 0);
    for (at, letter) in list.char_indices() {
        match letter {
            '\'' if slashed => quoted = !quoted,
            _ if quoted => {}
            '/' if slashed => slashed = false,
            '/' => slashed = opens_terms(&list[event_start..], at - event_start),
            _ if slashed => {}
            '{' if braced => return Err("groups cannot nest".into()),
            '{' => (braced, event_start) = (true, at + 1),
            '}' if !braced => return Err("a `}` has no `{`".into()),
            '}' => braced = false,
            ',' if braced => event_start = at + 1,
            ',' => {
                items.push(list[item_start..at].trim());
                (item_start, event_start) = (at + 1, at + 1);
            }
            _ => {}
        }
    }
    for (is_open, closer) in [(quoted, '\''), (slashed, '/'), (braced, '}')] {
        if is_open {
            return Err(format!("the closing `{closer}` is missing"));
        }
    }
    items.push(list[item_start..].trim());
    if items.contains(&"") {
        return Err("a name is missing: write events as in `cycles,instructions`".into());
    }
    Ok(items)
}

/// Returns whether the slash at `at` begins terms, and not a watchpoint's length.
fn opens_terms(event: &str, at: usize) -> bool {
    !event.trim_start().starts_with("mem:") || event[at + 1..].starts_with("name")
}

fn group(item: &str) -> Result<Vec<Spec<'_>>, String> {
    let named = |text| spec(text).map_err(|why| error_in(text, &why));
    // Perf allows a name before the brace, which means nothing here.
    let opening = item.split_once('{').filter(|(name, _)| !name.contains('/'));
    let Some((members, after)) = opening.and_then(|(_, rest)| rest.rsplit_once('}')) else {
        return Ok(vec![named(item)?]);
    };
    let shared = match after.trim().strip_prefix(':') {
        Some(letters) => Modifiers::parse(letters),
        None if after.is_empty() => Ok(Modifiers::default()),
        None => Err("only modifiers may follow a group, as in `{a,b}:u`".into()),
    };
    let shared = shared.map_err(|why| error_in(item, &why))?;
    let members = split(members).map_err(|why| error_in(item, &why))?;
    let with_shared = |text| {
        let mut spec: Spec = named(text)?;
        spec.modifiers = spec.modifiers.union(shared);
        Ok(spec)
    };
    members.into_iter().map(with_shared).collect()
}

fn spec(text: &str) -> Result<Spec<'_>, String> {
    if text.contains(char::is_control) {
        return Err("it holds a control character".into());
    }
    let mut slashes = text.match_indices('/');
    let slash = slashes.find(|&(at, _)| opens_terms(text, at));
    let (head, mut terms, letters) = match slash {
        Some((at, _)) => {
            let closed = text[at + 1..].rsplit_once('/');
            let (inside, after) = closed.ok_or("the closing `/` is missing")?;
            let letters = after.strip_prefix(':').unwrap_or(after);
            (&text[..at], Some(terms(inside)?), letters)
        }
        None => match text.rsplit_once(':') {
            Some((head, letters))
                if Modifiers::spelled_by(letters) && head != "mem" && !head.ends_with(':') =>
            {
                (head, None, letters)
            }
            _ => (text, None, ""),
        },
    };
    let mut label = None;
    if let Some(terms) = &mut terms {
        for Term { value, .. } in terms.extract_if(.., |term| term.key == "name") {
            label = Some(value.ok_or("`name` needs a value, as in name=misses")?);
        }
    }
    let head = match head.strip_prefix("mem:") {
        Some(rest) => Head::Watchpoint(Watchpoint::parse(rest)?),
        None => Head::Name(head),
    };
    Ok(Spec {
        text,
        head,
        terms,
        label,
        modifiers: Modifiers::parse(letters)?,
    })
}
