mod picking;
mod time;

use std::io::{Read, Seek};

use proptest::prelude::*;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier};

use super::draw::Theme;
use super::feed::Update;
use super::keys::{BINDINGS, Key};
use super::state::{Page, Reaction, State};
use super::stop::StopReason;
use super::*;
use crate::model::sample::{self, has_live_controls};

const SECOND: Duration = Duration::from_secs(1);

/// A view that has watched the sample server under an uneven load.
fn watching() -> State {
    let mut state = State::default();
    for (second, work) in (1..).zip([1, 3, 7, 8, 8, 10, 13, 14]) {
        let mut snapshot = sample::server(work);
        snapshot.elapsed_ns = second * 1_000_000_000;
        state.receive(Arc::new(snapshot));
    }
    state
}

fn calling(seconds: u64, calls: &[(&str, u64)]) -> Arc<Snapshot> {
    let functions = calls
        .iter()
        .map(|(name, calls)| sample::function(name, *calls, 900, &[]));
    Arc::new(sample::snapshot(seconds, &[], functions.collect()))
}

fn press(state: &mut State, keys: &str) {
    for c in keys.chars() {
        state.press(match c {
            '\n' => Key::Enter,
            '\t' => Key::Tab,
            '\u{1b}' => Key::Esc,
            c => Key::Char(c),
        });
    }
}

fn paint(state: &mut State, width: u16, height: u16, colour: bool) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    let frame = terminal.draw(|frame| draw::screen(frame, state, &Theme::new(colour)));
    frame.unwrap().buffer.clone()
}

fn screen(state: &mut State, width: u16, height: u16) -> String {
    let buffer = paint(state, width, height, true);
    let line = |y| {
        (0..width)
            .map(|x| buffer[(x, y)].symbol())
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    };
    (0..height).map(line).collect()
}

fn order(state: &State) -> Vec<&str> {
    (0..state.order.len())
        .map(|position| {
            state
                .row(position)
                .unwrap()
                .label
                .split(':')
                .next()
                .unwrap()
        })
        .collect()
}

#[test]
fn screens() {
    for (name, keys, width, height) in [
        ("list_80x24", "", 80, 24),
        ("list_160x12", "", 160, 12),
        ("list_40x10", "", 40, 10),
        ("list_scrolled", "lllllllll", 80, 12),
        ("list_cumulative_self_paused", "cs>>> ", 120, 12),
        ("list_filtered_per_second", "p/ASS", 80, 10),
        ("detail_80x24", "jj\n", 80, 24),
        ("detail_120x44", "j\n", 120, 44),
        ("notes_80x12", "n", 80, 12),
        ("help_80x48", "?", 80, 48),
        ("by_target_60x14", "t", 60, 14),
        ("by_thread_100x14", "tt", 100, 14),
        ("stepped_back_80x12", "[[[", 80, 12),
    ] {
        let mut state = watching();
        screen(&mut state, width, height);
        press(&mut state, keys);
        insta::assert_snapshot!(name, screen(&mut state, width, height), keys);
    }
}

#[test]
fn the_selection_follows_its_function() {
    let mut state = State::default();
    state.receive(calling(1, &[("a", 30), ("b", 20), ("c", 10)]));
    press(&mut state, "j");
    state.receive(calling(2, &[("c", 90), ("a", 60), ("b", 21)]));
    assert_eq!((order(&state), state.cursor), (vec!["c", "a", "b"], 2));
    press(&mut state, "/c\u{1b}\n");
    assert_eq!((state.page, state.cursor), (Page::Detail, 2));
    state.receive(calling(3, &[("a", 70)]));
    assert_eq!(state.page, Page::List);
}

#[test]
fn what_was_not_measured_sorts_last_in_both_directions() {
    let mut state = watching();
    press(&mut state, ">");
    assert_eq!(
        order(&state),
        [
            "std",
            "process_command",
            "assoc_find",
            "hash",
            "slabs_rebalance"
        ]
    );
    press(&mut state, "r");
    assert_eq!(
        order(&state),
        [
            "hash",
            "assoc_find",
            "process_command",
            "std",
            "slabs_rebalance"
        ]
    );
    press(&mut state, "<<");
    assert_eq!(
        order(&state),
        [
            "assoc_find",
            "hash",
            "process_command",
            "slabs_rebalance",
            "std"
        ]
    );
}

#[test]
fn the_sorted_column_is_always_on_the_screen() {
    let mut state = watching();
    for _ in 0..25 {
        press(&mut state, ">");
        assert!(screen(&mut state, 80, 24).contains(['▼', '▲']));
    }
}

#[test]
fn a_pause_holds_the_view_while_snapshots_arrive() {
    let mut state = State::default();
    state.receive(calling(1, &[("f", 111)]));
    press(&mut state, " ");
    let paused = screen(&mut state, 100, 10);
    state.receive(calling(2, &[("f", 333)]));
    state.receive(calling(3, &[("f", 777)]));
    press(&mut state, "cc");
    let later = screen(&mut state, 100, 10);
    assert!(later.contains("PAUSED, 2 back"), "{later}");
    assert!(later.lines().skip(1).eq(paused.lines().skip(1)), "{later}");
    press(&mut state, " ");
    let resumed = screen(&mut state, 100, 10);
    assert!(
        resumed.contains(" 444 ") && resumed.contains("▂▄▇"),
        "{resumed}"
    );
}

#[test]
fn letters_go_to_the_filter_but_ctrl_c_still_quits() {
    let mut state = watching();
    press(&mut state, "/");
    assert_eq!(state.press(Key::Char('q')), Reaction::Continue);
    assert!(screen(&mut state, 80, 24).contains("No function passes the filter."));
    assert_eq!(state.press(Key::Ctrl('c')), Reaction::Quit);
}

#[test]
fn the_last_of_ten_thousand_rows_can_be_reached() {
    let names: Vec<String> = (0..10_000).map(|index| format!("f{index:04}")).collect();
    let calls: Vec<(&str, u64)> = names.iter().map(|name| (name.as_str(), 5)).collect();
    let mut state = State::default();
    state.receive(calling(1, &calls));
    press(&mut state, "G");
    let screen = screen(&mut state, 80, 24);
    assert!(screen.contains("f9982") && screen.contains("f9999") && !screen.contains("f9981"));
}

#[test]
fn hostile_names_stay_text_on_every_page() {
    for keys in ["", "\n", "n", "t", "tt", "tt\n", "/\u{9b}"] {
        let mut state = State::default();
        state.receive(Arc::new(sample::hostile(1)));
        press(&mut state, keys);
        let screen = screen(&mut state, 200, 50);
        assert!(
            !has_live_controls(&screen) && screen.contains(r"c\nd\u{1b}[31m"),
            "{screen}"
        );
    }
}

#[test]
fn without_colour_the_selection_and_the_dashes_still_stand_out() {
    let buffer = paint(&mut watching(), 80, 24, false);
    assert!(
        buffer
            .content
            .iter()
            .all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset))
    );
    assert!(buffer[(1, 4)].modifier.contains(Modifier::REVERSED));
    let dash = (0..80)
        .map(|x| &buffer[(x, 8)])
        .find(|cell| cell.symbol() == "-");
    assert!(dash.unwrap().modifier.contains(Modifier::DIM));
}

#[test]
fn no_key_has_two_meanings() {
    for binding in BINDINGS {
        assert!(
            binding
                .keys
                .iter()
                .all(|key| key.action() == Some(binding.action))
        );
    }
}

#[test]
fn a_local_feed_keeps_to_the_interval_and_ends_with_the_last_totals() {
    let (collector, snapshots) = watch::channel(calling(1, &[]));
    let mut feed = Feed::open(Source::Local(snapshots), 2 * SECOND).unwrap();
    assert!(feed.poll().is_some());
    assert!(feed.poll().is_none());
    let delivered = [2, 3, 4].map(|seconds| {
        collector.send_replace(calling(seconds, &[]));
        feed.poll().is_some()
    });
    assert_eq!(delivered, [false, true, false]);
    drop(collector);
    assert!(matches!(feed.poll(), Some(Update::Ended)));
    assert_eq!(feed.finish(StopReason::SourceEnded), Some(calling(4, &[])));
}

/// Serves `snapshot` on `listener` while `work` runs.
fn with_daemon<T: Send>(
    listener: &std::net::TcpListener,
    snapshot: Arc<Snapshot>,
    work: impl FnOnce() -> T + Send,
) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let (_collector, snapshots) = watch::channel(snapshot);
    let (done, finished) = tokio::sync::oneshot::channel::<()>();
    listener.set_nonblocking(true).unwrap();
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let _done = done;
            work()
        });
        runtime.block_on(async {
            let listener =
                tokio::net::TcpListener::from_std(listener.try_clone().unwrap()).unwrap();
            let health = crate::server::Health::new(std::time::Duration::from_hours(1));
            let serving =
                crate::server::serve(listener, "/metrics", snapshots, health, Default::default());
            tokio::select! { failed = serving => failed.unwrap(), _ = finished => {} }
        });
        worker.join().unwrap()
    })
}

#[test]
fn a_remote_feed_outlives_a_restart_of_its_daemon() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let open = || {
        Feed::open(
            Source::Remote(
                address.to_string(),
                crate::source::ClientArgs::default()
                    .client(Duration::from_secs(60))
                    .unwrap(),
            ),
            TICK,
        )
    };
    let wait_for = |feed: &mut Feed, wanted: fn(&Update) -> bool| {
        let mut polls = (0..600).filter_map(|_| {
            std::thread::sleep(TICK);
            feed.poll()
        });
        assert!(polls.any(|update| wanted(&update)));
    };
    let mut feed = with_daemon(&listener, calling(9, &[]), open).unwrap();
    drop(listener);
    wait_for(&mut feed, |update| matches!(update, Update::Offline(_)));
    assert!(open().is_err());

    let listener = std::net::TcpListener::bind(address).unwrap();
    with_daemon(&listener, calling(1, &[("new", 1)]), || {
        wait_for(&mut feed, |update| matches!(update, Update::Online));
        wait_for(
            &mut feed,
            |update| matches!(update, Update::Snapshot(s) if s.functions.len() == 1),
        );
    });
}

#[test]
fn without_a_terminal_tables_are_written_until_time_is_up_or_the_pipe_closes() {
    let (_collector, snapshots) = watch::channel(calling(1, &[("assoc_find", 5)]));
    let stream = |stop: Stop, out: Box<dyn io::Write + Send>| {
        let mut feed = Feed::open(Source::Local(snapshots.clone()), SECOND).unwrap();
        plain::stream(&mut feed, &stop, &crate::top::Options::every(SECOND), out)
    };
    let mut file = tempfile::tempfile().unwrap();
    let reason = stream(Stop::after(Some(TICK)), Box::new(file.try_clone().unwrap()));
    assert_eq!(reason.unwrap(), StopReason::TimeUp);
    let mut text = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut text).unwrap();
    assert_eq!(text.matches("assoc_find").count(), 1);

    // Unlike closing a pipe, this holds even if a test beside this one has just forked.
    let (closed, _peer) = std::os::unix::net::UnixStream::pair().unwrap();
    closed.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(is_hangup(
        &stream(Stop::after(None), Box::new(closed)).unwrap_err()
    ));
}

proptest! {
    #![proptest_config(crate::seeded::config(48))]

    #[test]
    fn any_keys_at_any_size_keep_the_cursor_on_a_row(
        steps in prop::collection::vec((0..BINDINGS.len(), 0..130_u16, 0..30_u16), 1..20),
        has_data: bool,
    ) {
        let mut state = if has_data { watching() } else { State::default() };
        for (binding, width, height) in steps {
            state.press(BINDINGS[binding].keys[0]);
            paint(&mut state, width, height, true);
            prop_assert_eq!(state.row(state.cursor).is_some(), !state.order.is_empty());
            prop_assert!(state.first_row <= 2 * state.cursor + 1);
        }
    }
}
