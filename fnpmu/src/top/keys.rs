//! The key table. The help page and the bar of hints are made from it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Ctrl(char),
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
    Enter,
    Tab,
    Esc,
    Backspace,
}

/// What a key does. A number says how far it moves: back or to the left if that is negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Rows(isize),
    Pages(isize),
    Columns(isize),
    Sort(isize),
    Seek(isize),
    Reverse,
    Filter,
    Scope,
    Span,
    Basis,
    Pause,
    Group,
    Split,
    Pick,
    Open,
    Callers,
    Back,
    Notes,
    Help,
    Repaint,
    Quit,
}

pub struct Binding {
    pub keys: &'static [Key],
    pub action: Action,
    pub help: &'static str,
}

const fn bind(keys: &'static [Key], action: Action, help: &'static str) -> Binding {
    Binding { keys, action, help }
}

#[rustfmt::skip]
pub const BINDINGS: &[Binding] = {
    use Key::{Char, Ctrl};
    &[
        bind(&[Key::Enter],               Action::Open,        "Open or close the selected function"),
        bind(&[Char('u')],                Action::Callers,     "Its callers, or its groups under --by"),
        bind(&[Char('/')],                Action::Filter,      "Filter by function, object, target or group"),
        bind(&[Key::Esc],                 Action::Back,        "Go back, or clear the filter"),
        bind(&[Char('>'), Char('.')],     Action::Sort(1),     "Sort by the next column"),
        bind(&[Char('<'), Char(',')],     Action::Sort(-1),    "Sort by the previous column"),
        bind(&[Char('r')],                Action::Reverse,     "Reverse the order"),
        bind(&[Char('s')],                Action::Scope,       "Total, or self: without probed callees"),
        bind(&[Char('c')],                Action::Span,        "The last interval, or cumulative"),
        bind(&[Char('p')],                Action::Basis,       "Per call, or per second"),
        bind(&[Char(' ')],                Action::Pause,       "Pause the view; measuring goes on"),
        bind(&[Char('[')],                Action::Seek(-1),    "Step back an interval"),
        bind(&[Char(']')],                Action::Seek(1),     "Step forward an interval"),
        bind(&[Char('{')],                Action::Seek(-10),   "Step back ten"),
        bind(&[Char('}')],                Action::Seek(10),    "Step forward ten"),
        bind(&[Char('t')],                Action::Group,       "Group by target, by thread, or not at all"),
        bind(&[Char('b')],                Action::Split,       "A row for each build, or their sum"),
        bind(&[Char('a')],                Action::Pick,        "Add or remove functions of a local target"),
        bind(&[Char('n')],                Action::Notes,       "Notes on what is not being measured"),
        bind(&[Key::Up, Char('k')],       Action::Rows(-1),    "Up a row"),
        bind(&[Key::Down, Char('j')],     Action::Rows(1),     "Down a row"),
        bind(&[Key::Left, Char('h')],     Action::Columns(-1), "Show columns to the left"),
        bind(&[Key::Right, Char('l')],    Action::Columns(1),  "Show columns to the right"),
        bind(&[Key::PageUp],              Action::Pages(-1),   "Up a page"),
        bind(&[Key::PageDown],            Action::Pages(1),    "Down a page"),
        bind(&[Key::Home, Char('g')],     Action::Rows(isize::MIN), "To the first row"),
        bind(&[Key::End, Char('G')],      Action::Rows(isize::MAX), "To the last row"),
        bind(&[Ctrl('l')],                Action::Repaint,     "Repaint the screen"),
        bind(&[Char('?')],                Action::Help,        "This help"),
        bind(&[Char('q'), Ctrl('c')],     Action::Quit,        "Quit"),
    ]
};

/// The most bytes that can be typed into the filter or the picker.
const LONGEST_INPUT: usize = 200;

impl Key {
    pub fn action(self) -> Option<Action> {
        let binding = BINDINGS.iter().find(|it| it.keys.contains(&self))?;
        Some(binding.action)
    }

    /// Applies the key to a line of input. Returns whether it is a key that edits text.
    pub fn edit(self, text: &mut String) -> bool {
        match self {
            Self::Char(c) if text.len() < LONGEST_INPUT => text.push(c),
            Self::Char(_) => {}
            Self::Backspace | Self::Ctrl('h') => _ = text.pop(),
            Self::Ctrl('u') => text.clear(),
            _ => return false,
        }
        true
    }
}

impl Action {
    /// The key to name in a hint.
    pub fn key(self) -> Option<Key> {
        let binding = BINDINGS.iter().find(|binding| binding.action == self)?;
        binding.keys.first().copied()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Char(' ') => write!(out, "Space"),
            Self::Char(c) => write!(out, "{c}"),
            Self::Ctrl(c) => write!(out, "Ctrl-{}", c.to_ascii_uppercase()),
            named => write!(out, "{named:?}"),
        }
    }
}
