//! What each key does to the state.

use super::{Origin, Page, Sort, State};
use crate::model::Scope;
use crate::top::keys::{Action, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    Continue,
    Repaint,
    Quit,
}

impl State {
    pub fn press(&mut self, key: Key) -> Reaction {
        if self.typing && self.edit_filter(key) {
            self.arrange();
            return Reaction::Continue;
        }
        if self.page == Page::Picker && self.pick(key) {
            return Reaction::Continue;
        }
        if let Key::Char(digit @ '0'..='9') = key {
            self.jump_to_tenth(digit as usize - '0' as usize);
        }
        key.action()
            .map_or(Reaction::Continue, |action| self.act(action))
    }

    /// Returns whether the filter took the key. The arrows still move the cursor while one types.
    fn edit_filter(&mut self, key: Key) -> bool {
        match key {
            Key::Enter => self.typing = false,
            Key::Esc => (self.typing, self.filter) = (false, String::new()),
            _ => return key.edit(&mut self.filter),
        }
        true
    }

    /// Returns whether the picker took the key.
    fn pick(&mut self, key: Key) -> bool {
        let Some(picker) = &mut self.picker else {
            return false;
        };
        match key {
            Key::Tab => picker.toggle(),
            Key::Enter => {
                let at_cursor = picker.choices.get(picker.cursor);
                // Enter only adds, and leaves alone a choice that Tab has just removed.
                if at_cursor.is_some_and(|choice| picker.chosen(choice).is_none())
                    && !picker.has_toggled
                {
                    picker.toggle();
                }
                self.page = Page::List;
            }
            _ => return picker.edit(key),
        }
        true
    }

    fn act(&mut self, action: Action) -> Reaction {
        match action {
            Action::Quit => return Reaction::Quit,
            Action::Repaint => return Reaction::Repaint,
            Action::Rows(by) => self.step(by),
            Action::Pages(by) => self.step(by * self.size.rows().cast_signed()),
            Action::Columns(by) => self.scroll_columns(by),
            Action::Sort(by) => self.shift_sort(by),
            Action::Seek(by) => self.seek(by),
            Action::Reverse => self.sort.descending ^= true,
            Action::Filter => (self.page, self.typing) = (Page::List, true),
            Action::Scope if self.mode.scope == Scope::Own => self.mode.scope = Scope::Total,
            Action::Scope => self.mode.scope = Scope::Own,
            Action::Basis => self.mode.per_second ^= true,
            Action::Group => self.grouping = self.grouping.next(),
            Action::Split => self.split ^= true,
            Action::Span => self.mode.cumulative ^= self.origin != Origin::Fleet,
            Action::Pause => self.toggle_pause(),
            Action::Pick => self.open_picker(),
            Action::Open if self.page == Page::List && !self.order.is_empty() => {
                self.select(self.cursor);
                self.toggle(Page::Detail);
            }
            Action::Callers if !self.order.is_empty() => {
                self.select(self.cursor);
                self.picker.iter_mut().for_each(|it| it.ask_for_callers());
                self.toggle(Page::Groups);
            }
            Action::Callers => {}
            Action::Back if self.page == Page::List => {
                self.filter.clear();
                self.arrange();
            }
            Action::Open | Action::Back => self.page = Page::List,
            Action::Notes => self.toggle(Page::Notes),
            Action::Help => self.toggle(Page::Help),
        }
        match action {
            Action::Reverse | Action::Scope | Action::Basis => self.arrange(),
            Action::Group | Action::Split | Action::Span => self.refresh(),
            _ => {}
        }
        Reaction::Continue
    }

    fn toggle(&mut self, page: Page) {
        self.page = if self.page == page { Page::List } else { page };
        self.first_line = 0;
    }

    fn step(&mut self, lines: isize) {
        match self.page {
            Page::List => self.select(self.cursor.saturating_add_signed(lines)),
            Page::Picker => self.picker.iter_mut().for_each(|picker| picker.step(lines)),
            _ => self.first_line = self.first_line.saturating_add_signed(lines),
        }
    }

    fn scroll_columns(&mut self, by: isize) {
        if let Some(period) = &self.period {
            self.first_column = self.widths(period).columns.start.saturating_add_signed(by);
        }
    }

    /// Sorts by a neighbouring column. The name counts as the first column, and the ends wrap
    /// around.
    fn shift_sort(&mut self, by: isize) {
        let Some(period) = &self.period else { return };
        let columns = &period.columns;
        let is_sorted = |column| Some(column) == self.sort.column.as_ref();
        let current = columns.iter().position(is_sorted).unwrap_or(columns.len());
        let next = (current.cast_signed() + by)
            .rem_euclid(columns.len().cast_signed() + 1)
            .cast_unsigned();
        let column = columns.get(next).cloned();
        if column.is_some() {
            self.first_column = self.widths(period).columns.start.min(next);
            while self.widths(period).columns.end <= next && self.first_column < next {
                self.first_column += 1;
            }
        }
        self.sort = Sort {
            descending: column.is_some(),
            column,
        };
        self.arrange();
    }
}
