//! Carries news and requests between the state and what it shows.

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::Options;
use super::feed::{Feed, Update};
use super::picker::{self, Picker, Reply, Request};
use super::state::State;
use crate::source::fleet::HostQuery;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    None,
    Changed,
    SourceEnded,
}

pub struct Driver<'a> {
    pub state: State,
    feed: &'a mut Feed,
    prober: Option<(mpsc::Sender<Request>, mpsc::Receiver<Reply>)>,
    asked: Option<HostQuery>,
    interval: Duration,
    /// When a recording's next interval is shown.
    due: Instant,
}

impl<'a> Driver<'a> {
    pub fn new(feed: &'a mut Feed, options: Options) -> io::Result<Self> {
        let mut state = State::new(feed.origin(), options.split);
        state.trouble = feed.recording().and_then(|recording| recording.damage());
        let prober = options.probing.map(|probing| {
            state.offer(Picker::new(probing.patterns()));
            picker::spawn(probing)
        });
        Ok(Self {
            prober: prober.transpose()?,
            state,
            feed,
            asked: None,
            interval: options.interval,
            due: Instant::now(),
        })
    }

    /// Never waits for another thread.
    pub fn exchange(&mut self) -> News {
        let Self { state, feed, .. } = self;
        let update = feed.poll();
        let mut changed = update.is_some();
        match update {
            Some(Update::Snapshot(snapshot)) => state.receive(snapshot),
            Some(Update::Hosts(query, hosts)) => state.receive_hosts(query, hosts),
            Some(Update::Offline(cause)) => state.trouble = Some(cause),
            Some(Update::Online) => state.trouble = None,
            Some(Update::Ended) => return News::SourceEnded,
            None => {}
        }
        if let Some(recording) = feed.recording()
            && state.play(recording, Instant::now() >= self.due)
        {
            (changed, self.due) = (true, Instant::now() + self.interval);
        }
        let query = state.host_query();
        if query != self.asked {
            query.iter().for_each(|query| feed.ask(query.clone()));
            self.asked = query;
        }
        if let (Some(picker), Some((requests, replies))) = (&mut state.picker, &self.prober) {
            picker
                .requests
                .drain(..)
                .for_each(|request| _ = requests.send(request));
            for reply in replies.try_iter() {
                picker.receive(reply);
                changed = true;
            }
        }
        if changed { News::Changed } else { News::None }
    }
}
