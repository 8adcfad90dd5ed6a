//! The real terminal: entering raw mode, reading keys, and restoring it afterwards.

use std::io::{self, Stdout};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, mpsc};

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::terminal::{
    self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen,
};
use ratatui::crossterm::{cursor, execute};

use super::TICK;
use super::draw::{self, Theme};
use super::driver::Driver;
use super::keys::Key;
use super::state::Reaction;
use super::stop::{Stop, StopReason};

/// Whether the terminal is in raw mode. The panic hook can restore it from any thread.
static TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Screen {
    /// Never dropped: ratatui's `Drop` prints on failure, which panics once the terminal has hung
    /// up.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                restore();
                report(panic);
            }));
        });
        let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        terminal::enable_raw_mode()?;
        TAKEN.store(true, Ordering::SeqCst);
        let screen = Self { terminal };
        execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All))?;
        Ok(screen)
    }

    pub fn show(mut self, mut driver: Driver, stop: &Stop) -> io::Result<StopReason> {
        let theme = Theme::new(std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));
        let events = read_events()?;
        while TAKEN.load(Ordering::SeqCst) {
            if let Some(reason) = driver.exchange().or_else(|| stop.due()) {
                return Ok(reason);
            }
            if std::mem::take(&mut driver.changed) {
                self.terminal
                    .draw(|frame| draw::screen(frame, &mut driver.state, &theme))?;
            }
            let first = match events.recv_timeout(TICK) {
                Ok(event) => event,
                Err(mpsc::RecvTimeoutError::Timeout) => continue,
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            };
            // Keys that came while a frame was drawn share the next one.
            for event in [first].into_iter().chain(events.try_iter()) {
                driver.changed = true;
                let pressed = event.as_key_press_event().and_then(key);
                match pressed.map(|key| driver.state.press(key)) {
                    Some(Reaction::Quit) => return Ok(StopReason::Quit),
                    Some(Reaction::Repaint) => self.forget_contents()?,
                    Some(Reaction::Continue) | None => {}
                }
            }
        }
        Ok(StopReason::Quit)
    }

    /// Clears the screen. `Terminal::clear` would ask for the cursor, and race the key reader for
    /// the answer.
    fn forget_contents(&mut self) -> io::Result<()> {
        self.terminal.swap_buffers();
        execute!(io::stdout(), Clear(ClearType::All))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// Restores the terminal, once: leaving the alternate screen twice would move the cursor over a
/// panic's message.
fn restore() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        // These fail when the terminal is gone, and then there is nothing to restore.
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
    }
}

/// Reads keys on a thread of their own, because crossterm never returns from a terminal that has
/// hung up, and fnpmu must still end and remove its probes.
fn read_events() -> io::Result<mpsc::Receiver<Event>> {
    let (sender, events) = mpsc::channel();
    let read = move || -> Option<()> {
        while TAKEN.load(Ordering::SeqCst) {
            if event::poll(TICK).ok()? {
                sender.send(event::read().ok()?).ok()?;
            }
        }
        None
    };
    std::thread::Builder::new()
        .name("top-keys".into())
        .spawn(read)?;
    Ok(events)
}

fn key(event: KeyEvent) -> Option<Key> {
    Some(match event.code {
        KeyCode::Char(c) if event.modifiers.contains(KeyModifiers::CONTROL) => Key::Ctrl(c),
        KeyCode::Char(c) => Key::Char(c),
        KeyCode::Up => Key::Up,
        KeyCode::Down => Key::Down,
        KeyCode::Left => Key::Left,
        KeyCode::Right => Key::Right,
        KeyCode::PageUp => Key::PageUp,
        KeyCode::PageDown => Key::PageDown,
        KeyCode::Home => Key::Home,
        KeyCode::End => Key::End,
        KeyCode::Enter => Key::Enter,
        KeyCode::Tab => Key::Tab,
        KeyCode::Esc => Key::Esc,
        KeyCode::Backspace => Key::Backspace,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    const NAME: &str = "top::terminal::tests::a_panic_in_any_thread_gives_the_terminal_back";

    /// It runs itself again in a terminal, to panic there.
    #[test]
    #[ignore = "needs script: run cargo xtask test"]
    fn a_panic_in_any_thread_gives_the_terminal_back() {
        if std::env::var_os("FNPMU_TEST_PANIC").is_some() {
            // Forgotten, so that only the panic can restore it.
            std::mem::forget(super::Screen::enter().unwrap());
            return std::thread::spawn(|| panic!("on purpose")).join().unwrap();
        }
        let shell = format!(
            r#"modes=$(stty -g); "$FNPMU_TEST_PANIC" --ignored --exact --nocapture {NAME}
            [ "$modes" = "$(stty -g)" ] && echo restored"#
        );
        let mut script = Command::new("script");
        script.args(["--quiet", "--command", &shell, "/dev/null"]);
        script.env("FNPMU_TEST_PANIC", std::env::current_exe().unwrap());
        let output = script.env("SHELL", "/bin/sh").stdin(Stdio::null()).output();
        let text = String::from_utf8_lossy(&output.unwrap().stdout).into_owned();
        let (enter, leave) = ("\x1b[?1049h", "\x1b[?1049l");
        let places = [enter, leave, "on purpose", "restored"].map(|part| text.find(part));
        assert!(places[0].is_some() && places.is_sorted(), "{text:?}");
    }
}
