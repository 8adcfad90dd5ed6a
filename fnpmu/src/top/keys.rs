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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
    ScrollLeft,
    ScrollRight,
    SortLeft,
    SortRight,
    Reverse,
    Filter,
    Scope,
    Span,
    Basis,
    Pause,
    Earlier,
    Later,
    MuchEarlier,
    MuchLater,
    Group,
    Split,
    Pick,
    Open,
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
        bind(&[Char('/')],                Action::Filter,      "Filter by function, object, target or group"),
        bind(&[Key::Esc],                 Action::Back,        "Go back, or clear the filter"),
        bind(&[Char('>'), Char('.')],     Action::SortRight,   "Sort by the next column"),
        bind(&[Char('<'), Char(',')],     Action::SortLeft,    "Sort by the previous column"),
        bind(&[Char('r')],                Action::Reverse,     "Reverse the order"),
        bind(&[Char('s')],                Action::Scope,       "Total, or self: without probed callees"),
        bind(&[Char('c')],                Action::Span,        "The last interval, or cumulative"),
        bind(&[Char('p')],                Action::Basis,       "Per call, or per second"),
        bind(&[Char(' ')],                Action::Pause,       "Pause the view; measuring goes on"),
        bind(&[Char('[')],                Action::Earlier,     "Step back an interval"),
        bind(&[Char(']')],                Action::Later,       "Step forward an interval"),
        bind(&[Char('{')],                Action::MuchEarlier, "Step back ten"),
        bind(&[Char('}')],                Action::MuchLater,   "Step forward ten"),
        bind(&[Char('t')],                Action::Group,       "Group by target, by thread, or not at all"),
        bind(&[Char('b')],                Action::Split,       "A row for each build, or their sum"),
        bind(&[Char('a')],                Action::Pick,        "Add or remove functions of a local target"),
        bind(&[Char('n')],                Action::Notes,       "Notes on what is not being measured"),
        bind(&[Key::Up, Char('k')],       Action::Up,          "Up a row"),
        bind(&[Key::Down, Char('j')],     Action::Down,        "Down a row"),
        bind(&[Key::Left, Char('h')],     Action::ScrollLeft,  "Show columns to the left"),
        bind(&[Key::Right, Char('l')],    Action::ScrollRight, "Show columns to the right"),
        bind(&[Key::PageUp],              Action::PageUp,      "Up a page"),
        bind(&[Key::PageDown],            Action::PageDown,    "Down a page"),
        bind(&[Key::Home, Char('g')],     Action::First,       "To the first row"),
        bind(&[Key::End, Char('G')],      Action::Last,        "To the last row"),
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
