//! Choosing the functions of a local target while it runs.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;

use super::keys::Key;

const LONGEST_QUERY: usize = 200;
/// More than any unmatched rest of a name costs, and less than any jump.
const LIBRARY_COST: usize = 50;

/// What the picker needs from a collector. It may take long, and runs on a thread of its own.
pub trait Probing: Send {
    /// Those that are in use.
    fn patterns(&self) -> Vec<String>;
    /// The functions of the target's processes, the likeliest first.
    fn candidates(&mut self) -> anyhow::Result<Vec<Candidate>>;
    /// Samples the target for a moment, as `hunt` does.
    fn rank(&mut self) -> anyhow::Result<Shares>;
    /// Measures what these patterns select. After an error, the old ones still hold.
    fn select(&mut self, patterns: Vec<String>) -> anyhow::Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub function: String,
    pub object: String,
    /// Of two names that match alike, the program's own comes first.
    pub in_library: bool,
}

impl Candidate {
    fn pattern(&self) -> String {
        format!("{}:{}", self.object, self.function)
    }
}

/// Where the samples of one event fell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shares {
    pub event: String,
    /// By function, and then by object.
    pub functions: HashMap<String, HashMap<String, f64>>,
    /// Probes were in place, so their cost is in the shares.
    pub with_probes: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    List,
    Rank,
    Select(Vec<String>),
}

#[derive(Debug)]
pub enum Reply {
    Listed(Vec<Candidate>),
    Ranked(Shares),
    /// A request is done, and these patterns hold.
    Holding(Vec<String>),
    Failed(String),
}

/// Serves requests until their sender is dropped.
pub fn spawn(
    mut probing: Box<dyn Probing>,
) -> std::io::Result<(mpsc::Sender<Request>, mpsc::Receiver<Reply>)> {
    let ((requests, inbox), (outbox, replies)) = (mpsc::channel(), mpsc::channel());
    thread::Builder::new()
        .name("top-picker".into())
        .spawn(move || -> Option<()> {
            for request in inbox {
                let done = match request {
                    Request::List => probing
                        .candidates()
                        .map(|all| _ = outbox.send(Reply::Listed(all))),
                    Request::Rank => probing.rank().map(|it| _ = outbox.send(Reply::Ranked(it))),
                    Request::Select(patterns) => probing.select(patterns),
                };
                if let Err(error) = done {
                    outbox.send(Reply::Failed(format!("{error:#}"))).ok()?;
                }
                outbox.send(Reply::Holding(probing.patterns())).ok()?;
            }
            None
        })?;
    Ok((requests, replies))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// One in use that names no single function, or the query itself if it has a wildcard.
    Pattern(String),
    /// An index into the candidates.
    Function(usize),
}

#[derive(Debug, Default)]
pub struct Picker {
    /// As they will be once every request is done.
    pub patterns: Vec<String>,
    pub candidates: Vec<Candidate>,
    pub shares: Option<Shares>,
    pub query: String,
    /// The best match first.
    pub choices: Vec<Choice>,
    pub cursor: usize,
    pub error: Option<String>,
    pub requests: Vec<Request>,
    /// Whether the last key changed what is at the cursor.
    pub has_toggled: bool,
    pub is_ranking: bool,
    pending: usize,
}

impl Picker {
    pub fn new(patterns: Vec<String>) -> Self {
        Self {
            patterns,
            ..Self::default()
        }
    }

    /// Lists and ranks anew each time, since the target may have loaded more, or do other work.
    pub fn open(&mut self) {
        (self.query, self.error) = (String::new(), None);
        self.ask(Request::List);
        if !std::mem::replace(&mut self.is_ranking, true) {
            self.ask(Request::Rank);
        }
        self.search();
    }

    pub fn is_busy(&self) -> bool {
        self.pending > 0
    }

    pub fn receive(&mut self, reply: Reply) {
        match reply {
            Reply::Listed(candidates) if candidates == self.candidates => {}
            Reply::Listed(candidates) => {
                self.candidates = candidates;
                self.search();
            }
            Reply::Ranked(shares) => {
                self.shares = Some(shares);
                // What the user has moved to, typed for or changed stays under the cursor.
                let has_aim = self.cursor > 0 || self.has_toggled || !self.query.is_empty();
                let (aim, has_toggled) = (self.choices.get(self.cursor).cloned(), self.has_toggled);
                self.search();
                let place = self.choices.iter().position(|it| Some(it) == aim.as_ref());
                if let Some(place) = place.filter(|_| has_aim) {
                    (self.cursor, self.has_toggled) = (place, has_toggled);
                }
            }
            Reply::Failed(cause) => self.error = Some(cause),
            Reply::Holding(patterns) => {
                self.pending = self.pending.saturating_sub(1);
                if self.pending == 0 {
                    (self.patterns, self.is_ranking) = (patterns, false);
                }
            }
        }
    }

    /// Returns whether it took the key.
    pub fn edit(&mut self, key: Key) -> bool {
        match key {
            Key::Char(c) if self.query.len() < LONGEST_QUERY => self.query.push(c),
            Key::Char(_) => {}
            Key::Backspace | Key::Ctrl('h') => _ = self.query.pop(),
            Key::Ctrl('u') => self.query.clear(),
            _ => return false,
        }
        self.search();
        true
    }

    pub fn step(&mut self, by: isize) {
        let last = self.choices.len().saturating_sub(1);
        self.cursor = self.cursor.saturating_add_signed(by).min(last);
        self.has_toggled = false;
    }

    /// Where the pattern that selects just this is among those in use.
    pub fn chosen(&self, choice: &Choice) -> Option<usize> {
        self.patterns.iter().position(|pattern| match choice {
            Choice::Pattern(text) => pattern == text,
            Choice::Function(index) => names(pattern, &self.candidates[*index]),
        })
    }

    /// `None` if no sample fell there.
    pub fn share(&self, choice: &Choice) -> Option<f64> {
        let Choice::Function(index) = choice else {
            return None;
        };
        let Candidate {
            function, object, ..
        } = &self.candidates[*index];
        self.shares
            .as_ref()?
            .functions
            .get(function)?
            .get(object)
            .copied()
    }

    /// Adds or removes what is at the cursor.
    pub fn toggle(&mut self) {
        let Some(choice) = self.choices.get(self.cursor) else {
            return;
        };
        match (self.chosen(choice), choice) {
            (Some(place), _) => _ = self.patterns.remove(place),
            (None, Choice::Pattern(text)) => self.patterns.push(text.clone()),
            (None, Choice::Function(index)) => {
                self.patterns.push(self.candidates[*index].pattern())
            }
        }
        (self.error, self.has_toggled) = (None, true);
        self.ask(Request::Select(self.patterns.clone()));
    }

    fn ask(&mut self, request: Request) {
        self.pending += 1;
        self.requests.push(request);
    }

    fn search(&mut self) {
        let query = self.query.trim();
        let letters: Vec<u8> = (query.bytes().filter(|byte| !b"*? ".contains(byte)))
            .map(|byte| byte.to_ascii_lowercase())
            .collect();
        let mut found: Vec<(usize, Choice)> = Vec::new();
        for pattern in &self.patterns {
            if pattern != query && !self.candidates.iter().any(|one| names(pattern, one)) {
                found.extend(
                    distance(&letters, pattern).map(|far| (far, Choice::Pattern(pattern.clone()))),
                );
            }
        }
        let names_object = query.contains(':');
        let functions = (self.candidates.iter().enumerate()).filter_map(|(index, one)| {
            let with_object = || names_object.then(|| distance(&letters, &one.pattern()))?;
            let far = distance(&letters, &one.function).or_else(with_object)?;
            Some((
                far + usize::from(one.in_library) * LIBRARY_COST,
                Choice::Function(index),
            ))
        });
        found.extend(functions);
        // The bits of a share are in the order of its value.
        let rank = |choice: &Choice| Reverse(self.share(choice).map(f64::to_bits));
        match query {
            "" => found.sort_by_cached_key(|(_, it)| (self.chosen(it).is_none(), rank(it))),
            _ => found.sort_by_cached_key(|(far, choice)| (*far, rank(choice))),
        }
        let is_pattern = query.contains(['*', '?'])
            || (self.patterns.iter())
                .any(|used| used == query && !self.candidates.iter().any(|one| names(used, one)));
        let typed = is_pattern.then(|| Choice::Pattern(query.to_owned()));
        self.choices = typed
            .into_iter()
            .chain(found.into_iter().map(|(_, choice)| choice))
            .collect();
        (self.cursor, self.has_toggled) = (0, false);
    }
}

fn names(pattern: &str, candidate: &Candidate) -> bool {
    let object = pattern.strip_suffix(&candidate.function);
    object.is_some_and(|object| {
        object.is_empty() || object.strip_suffix(':') == Some(&candidate.object)
    })
}

/// How badly `name` matches, if it has the lower-case `letters` in order. Jumps cost most, less so
/// to the start of a word, and then what is left over.
fn distance(letters: &[u8], name: &str) -> Option<usize> {
    let name = name.as_bytes();
    let jump = |to: usize| match to.checked_sub(1).map(|before| name[before]) {
        None => 0,
        Some(before) if !before.is_ascii_alphanumeric() => 100,
        Some(before) if before.is_ascii_lowercase() && name[to].is_ascii_uppercase() => 100,
        Some(_) => 300,
    };
    let find = |letter: u8, from: usize| {
        (from..name.len()).find(|at| name[*at].to_ascii_lowercase() == letter)
    };
    let Some(first) = letters.first() else {
        return Some(0);
    };
    let cost_from = |start: usize| {
        let (mut next, mut cost) = (start + 1, jump(start));
        for letter in &letters[1..] {
            let at = find(*letter, next)?;
            cost += if at == next { 0 } else { 50 + jump(at) };
            next = at + 1;
        }
        Some(cost)
    };
    let starts = std::iter::successors(find(*first, 0), |at| find(*first, at + 1));
    let least = starts.take(16).map_while(cost_from).min()?;
    Some(least + (name.len() - letters.len()).min(LIBRARY_COST - 1))
}
