//! Choosing the functions of a local target while it runs.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;

use super::keys::Key;

/// Added to a library function's [`distance`]: more than a name's length adds, and no more than a
/// jump.
const LIBRARY_PENALTY: usize = 50;

/// What the picker needs from a collector. Its methods may take long, so they run on their own
/// thread.
pub trait Probing: Send {
    /// The patterns that are in use.
    fn patterns(&self) -> Vec<String>;
    /// The functions of the target's processes, the likeliest first.
    fn candidates(&mut self) -> anyhow::Result<Vec<Candidate>>;
    /// Samples the target for a moment, as `hunt` does.
    fn rank(&mut self) -> anyhow::Result<Shares>;
    /// Measures what these patterns select. After an error, the old ones still hold.
    fn select(&mut self, patterns: Vec<String>) -> anyhow::Result<()>;
    /// Splits the functions by caller from now on, unless they have keys already.
    fn split_by_caller(&mut self) -> anyhow::Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub function: String,
    pub object: String,
    /// The name by which the program was started, if that is another than `object`.
    pub started_as: Option<String>,
    /// Of two names that match alike, the program's own comes first.
    pub in_library: bool,
}

impl Candidate {
    pub fn shown_object(&self) -> &str {
        self.started_as.as_deref().unwrap_or(&self.object)
    }

    fn pattern(&self) -> String {
        format!("{}:{}", self.object, self.function)
    }
}

/// Where the samples of one event fell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shares {
    pub event: String,
    /// Each function's share, by its name and then by its object.
    pub functions: HashMap<String, HashMap<String, f64>>,
    /// Whether probes were in place, so that their cost is in the shares.
    pub with_probes: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    List,
    Rank,
    Select(Vec<String>),
    Callers,
}

#[derive(Debug)]
pub enum Reply {
    Listed(Vec<Candidate>),
    Ranked(Shares),
    /// A request is done, and these patterns are in use.
    InUse(Vec<String>),
    Failed(String),
}

pub struct PickerThread {
    pub requests: mpsc::Sender<Request>,
    pub replies: mpsc::Receiver<Reply>,
}

/// Serves requests until their sender is dropped.
pub fn spawn(mut probing: Box<dyn Probing>) -> std::io::Result<PickerThread> {
    let ((requests, inbox), (outbox, replies)) = (mpsc::channel(), mpsc::channel());
    let serve = move || -> Option<()> {
        for request in inbox {
            let reply = match request {
                Request::List => probing.candidates().map(Reply::Listed).map(Some),
                Request::Rank => probing.rank().map(Reply::Ranked).map(Some),
                Request::Select(patterns) => probing.select(patterns).map(|()| None),
                Request::Callers => probing.split_by_caller().map(|()| None),
            };
            let reply = reply.unwrap_or_else(|error| Some(Reply::Failed(format!("{error:#}"))));
            for reply in reply.into_iter().chain([Reply::InUse(probing.patterns())]) {
                outbox.send(reply).ok()?;
            }
        }
        None
    };
    let builder = thread::Builder::new().name("top-picker".into());
    builder.spawn(serve)?;
    Ok(PickerThread { requests, replies })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    /// A pattern in use that names no single function, or the query itself if it has a wildcard.
    Pattern(String),
    /// An index into the candidates.
    Function(usize),
}

#[derive(Debug, Default)]
pub struct Picker {
    /// The patterns that will be in use once every request is done.
    pub patterns: Vec<String>,
    pub candidates: Vec<Candidate>,
    pub shares: Option<Shares>,
    pub query: String,
    /// What matches the query, best first.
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

    /// Asks for a new list and ranking, since the target may have loaded more or changed its work.
    pub fn open(&mut self) {
        (self.query, self.error) = (String::new(), None);
        self.ask(Request::List);
        if !std::mem::replace(&mut self.is_ranking, true) {
            self.ask(Request::Rank);
        }
        self.search();
    }

    pub fn ask_for_callers(&mut self) {
        self.error = None;
        self.ask(Request::Callers);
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
                let keeps_choice = self.cursor > 0 || self.has_toggled || !self.query.is_empty();
                let choice = self.choices.get(self.cursor).cloned();
                let has_toggled = self.has_toggled;
                self.search();
                let index =
                    choice.and_then(|choice| self.choices.iter().position(|it| *it == choice));
                if let Some(index) = index.filter(|_| keeps_choice) {
                    (self.cursor, self.has_toggled) = (index, has_toggled);
                }
            }
            Reply::Failed(cause) => self.error = Some(cause),
            Reply::InUse(patterns) => {
                self.pending = self.pending.saturating_sub(1);
                if self.pending == 0 {
                    (self.patterns, self.is_ranking) = (patterns, false);
                }
            }
        }
    }

    /// Applies a key to the query. Returns whether it is a key that edits text.
    pub fn edit(&mut self, key: Key) -> bool {
        let is_edit = key.edit(&mut self.query);
        if is_edit {
            self.search();
        }
        is_edit
    }

    pub fn step(&mut self, by: isize) {
        let last = self.choices.len().saturating_sub(1);
        self.cursor = self.cursor.saturating_add_signed(by).min(last);
        self.has_toggled = false;
    }

    /// The index in `patterns` of the one that selects exactly `choice`.
    pub fn chosen(&self, choice: &Choice) -> Option<usize> {
        self.patterns.iter().position(|pattern| match choice {
            Choice::Pattern(text) => pattern == text,
            Choice::Function(index) => is_pattern_of(pattern, &self.candidates[*index]),
        })
    }

    /// The sampled share of `choice`, or `None` if no sample fell there.
    pub fn share(&self, choice: &Choice) -> Option<f64> {
        let Choice::Function(index) = choice else {
            return None;
        };
        let candidate = &self.candidates[*index];
        let by_object = self.shares.as_ref()?.functions.get(&candidate.function)?;
        by_object.get(&candidate.object).copied()
    }

    /// Adds or removes what is at the cursor.
    pub fn toggle(&mut self) {
        let Some(choice) = self.choices.get(self.cursor) else {
            return;
        };
        match (self.chosen(choice), choice) {
            (Some(index), _) => _ = self.patterns.remove(index),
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
        let mut letters = query.as_bytes().to_ascii_lowercase();
        letters.retain(|byte| !b"*? ".contains(byte));
        let names_none =
            |pattern: &str| !self.candidates.iter().any(|it| is_pattern_of(pattern, it));
        let mut found: Vec<(usize, Choice)> = Vec::new();
        for pattern in &self.patterns {
            if pattern != query && names_none(pattern) {
                let choice = Choice::Pattern(pattern.clone());
                found.extend(distance(&letters, pattern).map(|far| (far, choice)));
            }
        }
        let names_object = query.contains(':');
        for (index, one) in self.candidates.iter().enumerate() {
            let shown = || format!("{}:{}", one.shown_object(), one.function);
            let with_object = || names_object.then(|| distance(&letters, &shown()))?;
            let penalty = usize::from(one.in_library) * LIBRARY_PENALTY;
            let far = distance(&letters, &one.function).or_else(with_object);
            found.extend(far.map(|far| (far + penalty, Choice::Function(index))));
        }
        // The bits of a float that is not negative sort as its value does.
        let rank = |choice: &Choice| Reverse(self.share(choice).map(f64::to_bits));
        match query {
            "" => found.sort_by_cached_key(|(_, it)| (self.chosen(it).is_none(), rank(it))),
            _ => found.sort_by_cached_key(|(far, choice)| (*far, rank(choice))),
        }
        let is_in_use = self.patterns.iter().any(|used| used == query);
        let is_pattern = query.contains(['*', '?']) || (is_in_use && names_none(query));
        let typed = is_pattern.then(|| Choice::Pattern(query.to_owned()));
        let found = found.into_iter().map(|(_, choice)| choice);
        self.choices = typed.into_iter().chain(found).collect();
        (self.cursor, self.has_toggled) = (0, false);
    }
}

fn is_pattern_of(pattern: &str, candidate: &Candidate) -> bool {
    let object = pattern.strip_suffix(&candidate.function);
    object.is_some_and(|object| {
        let names = [&candidate.object, candidate.shown_object()];
        object.is_empty()
            || object
                .strip_suffix(':')
                .is_some_and(|it| names.contains(&it))
    })
}

/// Scores a fuzzy match, lower being better, if `name` has the lower-case `letters` in order. A
/// jump over other letters costs most, less so to the start of a word. The name's length breaks
/// ties.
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
    Some(least + (name.len() - letters.len()).min(LIBRARY_PENALTY - 1))
}
