//! Passes updates from the feed and the picker's thread to the state, and its requests back.

use std::io;
use std::time::{Duration, Instant};

use super::Options;
use super::feed::{Feed, Update};
use super::picker::{self, Picker, PickerThread};
use super::state::State;
use super::stop::StopReason;
use crate::source::fleet::HostQuery;

pub struct Driver<'a> {
    pub state: State,
    /// Whether the state has changed since it was last drawn.
    pub changed: bool,
    feed: &'a mut Feed,
    picker_thread: Option<PickerThread>,
    asked: Option<HostQuery>,
    interval: Duration,
    /// When a recording's next interval is shown.
    due: Instant,
}

impl<'a> Driver<'a> {
    pub fn new(feed: &'a mut Feed, options: Options) -> io::Result<Self> {
        let mut state = State::new(feed.origin(), options.split);
        state.divide_by(options.per);
        state.source_error = feed.recording().and_then(|recording| recording.damage());
        let picker_thread = options.probing.map(|probing| {
            state.offer(Picker::new(probing.patterns()));
            picker::spawn(probing)
        });
        Ok(Self {
            picker_thread: picker_thread.transpose()?,
            state,
            changed: true,
            feed,
            asked: None,
            interval: options.interval,
            due: Instant::now(),
        })
    }

    /// Passes on whatever is ready, without waiting for another thread. Returns a reason to stop
    /// once the source has ended.
    pub fn exchange(&mut self) -> Option<StopReason> {
        let Self { state, feed, .. } = self;
        let update = feed.poll();
        self.changed |= update.is_some();
        match update {
            Some(Update::Snapshot(snapshot)) => state.receive(snapshot),
            Some(Update::Hosts(query, hosts)) => state.receive_hosts(query, hosts),
            Some(Update::Offline(cause)) => state.source_error = Some(cause),
            Some(Update::Online) => state.source_error = None,
            Some(Update::Ended) => return Some(StopReason::SourceEnded),
            None => {}
        }
        if let Some(recording) = feed.recording()
            && state.play(recording, Instant::now() >= self.due)
        {
            (self.changed, self.due) = (true, Instant::now() + self.interval);
        }
        let query = state.host_query();
        if query != self.asked {
            query.iter().for_each(|query| feed.ask(query.clone()));
            self.asked = query;
        }
        if let (Some(picker), Some(thread)) = (&mut state.picker, &self.picker_thread) {
            for request in picker.requests.drain(..) {
                let _ = thread.requests.send(request);
            }
            for reply in thread.replies.try_iter() {
                picker.receive(reply);
                self.changed = true;
            }
        }
        None
    }
}
