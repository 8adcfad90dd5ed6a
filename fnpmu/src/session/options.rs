//! What the user has asked to measure with flags, as plain data.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use itertools::Itertools;

use crate::binary::Pattern;
use crate::collect::{Job, Mode, TargetSpec, Threads};
use crate::config::{Budget, EventRequest};
use crate::error::Usage;
use crate::event::Selection;
use crate::plan::Request;
use crate::process::Selector;
use crate::store::Readers;

#[derive(Clone, Debug)]
pub struct Options {
    pub mode: Mode,
    /// `None` selects the launched command.
    pub selector: Option<Selector>,
    /// The program to launch and its arguments, or nothing.
    pub command: Vec<OsString>,
    /// Whether the launched command's children are selected too.
    pub children: bool,
    /// The length of a run. `None` lasts until a signal comes or the target ends.
    pub duration: Option<Duration>,
    pub wait: bool,
    pub request: Request,
    pub events: EventRequest,
    pub file_wide: bool,
    pub slowest: bool,
    pub off_cpu: bool,
    pub per_thread: bool,
    /// `None` is the mode's default.
    pub max_groups: Option<usize>,
    /// `None` is the mode's default, as for `host_budget`.
    pub budget: Option<Budget>,
    pub host_budget: Option<Budget>,
    pub debug_dirs: Vec<PathBuf>,
}

impl Options {
    /// Returns the options of a command line that has no flag but those of `request`.
    pub fn new(mode: Mode, request: Request) -> Self {
        Self {
            mode,
            selector: None,
            command: Vec::new(),
            children: true,
            duration: None,
            wait: false,
            request,
            events: EventRequest::default(),
            file_wide: false,
            slowest: false,
            off_cpu: false,
            per_thread: false,
            max_groups: None,
            budget: None,
            host_budget: None,
            debug_dirs: Vec::new(),
        }
    }

    /// Whether a program or function that does not exist yet is waited for.
    pub fn waits(&self) -> bool {
        self.wait || self.mode == Mode::Serve
    }

    /// Who may read the files that hold the results.
    pub fn readers(&self) -> Readers {
        Readers::of(self.request.keys.has_strings())
    }

    pub fn has_default_events(&self) -> bool {
        self.events.lists.is_empty() && self.events.presets.is_empty()
    }

    /// Returns the user's selector, or else one for the launched command.
    pub fn selector_for(&self, command_pid: Option<u32>) -> Selector {
        self.selector.clone().unwrap_or_else(|| Selector::Pids {
            pids: Vec::from_iter(command_pid),
            children: self.children,
        })
    }

    /// Returns the target's budget. Only a benchmark, which is a command under `stat`, has none by
    /// default: a recorded command may run for weeks, and `hunt` picks hot functions unasked.
    pub fn budget(&self) -> Budget {
        let is_benchmark = self.mode == Mode::Stat && self.selector.is_none();
        let by_default = (!is_benchmark).then_some(TargetSpec::DEFAULT_BUDGET);
        self.budget.unwrap_or(Budget(by_default))
    }

    /// Returns the collector's job, whose one target is called `name`.
    pub fn job(&self, name: String, selector: Selector, events: Selection) -> Job {
        let mut target = TargetSpec::new(self.mode, name, selector, self.request.clone());
        target.file_wide = self.file_wide;
        target.slowest |= self.slowest || !self.request.keys.show.is_empty();
        target.off_cpu = self.off_cpu;
        target.max_groups = self.max_groups.unwrap_or(target.max_groups);
        target.budget = self.budget().0;

        let mut job = Job::new(self.mode, events, vec![target]);
        job.default_events = self.has_default_events();
        job.ends_with_targets &= self.command.is_empty();
        job.threads = Threads::listed(self.mode, self.per_thread);
        job.debug_dirs.clone_from(&self.debug_dirs);
        if let Some(Budget(budget)) = self.host_budget {
            job.host_budget = budget;
        }
        job
    }
}

/// Returns the default request for `patterns`, of which repeats are left out.
pub fn request(patterns: &[String]) -> Result<Request, Usage> {
    let distinct = patterns.iter().unique();
    let parsed: Result<_, _> = distinct.map(|text| Pattern::parse(text)).collect();
    Ok(Request::default().with_patterns(parsed?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODES: [Mode; 5] = [Mode::Stat, Mode::Record, Mode::Hunt, Mode::Top, Mode::Serve];

    /// Returns what `read` finds in the job of each of `MODES`.
    fn by_mode<T>(edit: fn(&mut Options), read: fn(&Job, &TargetSpec) -> T) -> [T; 5] {
        MODES.map(|mode| {
            let mut options = Options::new(mode, request(&["f".into()]).unwrap());
            edit(&mut options);
            let selector = options.selector_for(Some(7));
            let job = options.job("name".into(), selector, Selection::default());
            read(&job, &job.targets[0])
        })
    }

    fn launch(options: &mut Options) {
        options.command = vec!["true".into()];
    }

    fn attach(options: &mut Options) {
        options.selector = Some(Selector::All);
    }

    #[test]
    fn only_a_command_under_stat_has_no_budget_by_default() {
        let budgets = |job: &Job, target: &TargetSpec| (target.budget, job.host_budget);
        let (off, on) = ((None, None), (Some(0.01), Some(0.01)));
        assert_eq!(by_mode(launch, budgets), [off, on, on, on, on]);
        assert_eq!(by_mode(attach, budgets), [on; 5]);
        assert_eq!(
            by_mode(|it| it.budget = Some(Budget::OFF), budgets),
            [off; 5]
        );
        let given = by_mode(|it| it.budget = Some(Budget(Some(0.05))), budgets);
        assert_eq!(given, [(Some(0.05), Some(0.05)); 5]);
        let lowered = by_mode(|it| it.budget = Some(Budget(Some(0.001))), budgets);
        assert_eq!(lowered, [(Some(0.001), Some(0.01)); 5]);
        let uncapped = by_mode(|it| it.host_budget = Some(Budget::OFF), budgets);
        assert_eq!(uncapped[4], (Some(0.01), None));
    }

    #[test]
    fn the_daemon_is_lenient_outlives_its_targets_and_forgets() {
        let all_but_serve = [true, true, true, true, false];
        assert_eq!(by_mode(attach, |job, _| job.strict_events), all_but_serve);
        assert_eq!(
            by_mode(attach, |job, _| job.ends_with_targets),
            all_but_serve
        );
        assert_eq!(
            by_mode(attach, |_, it| it.expire_after.is_none()),
            all_but_serve
        );
        assert_eq!(by_mode(launch, |job, _| job.ends_with_targets), [false; 5]);
        assert_eq!(
            by_mode(attach, |job, _| job.download),
            [true, true, false, true, false]
        );
    }

    #[test]
    fn top_gets_every_detail_unasked() {
        use Threads::{All, Live, None};
        let only_top = [false, false, false, true, false];
        assert_eq!(by_mode(attach, |_, it| it.event_histograms), only_top);
        assert_eq!(by_mode(attach, |_, it| it.slowest), only_top);
        assert_eq!(
            by_mode(|it| it.slowest = true, |_, it| it.slowest),
            [true; 5]
        );
        assert_eq!(
            by_mode(attach, |job, _| job.threads),
            [None, None, None, Live, None]
        );
        let asked = by_mode(|it| it.per_thread = true, |job, _| job.threads);
        assert_eq!(asked, [All, All, All, Live, Live]);
    }

    #[test]
    fn a_launched_command_is_selected_unless_there_is_a_selector() {
        let [alone, ..] = by_mode(|it| it.children = false, |_, it| it.selector.clone());
        assert_eq!(
            alone,
            Selector::Pids {
                pids: vec![7],
                children: false
            }
        );
        assert_eq!(
            by_mode(attach, |_, it| it.selector.clone())[0],
            Selector::All
        );
    }

    #[test]
    fn a_repeated_pattern_counts_once() {
        let patterns = request(&["f", "g", "f"].map(String::from))
            .unwrap()
            .patterns;
        assert_eq!(
            Vec::from_iter(patterns.iter().map(Pattern::to_string)),
            ["f", "g"]
        );
    }
}
