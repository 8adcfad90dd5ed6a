//! The columns of the function list: what each holds, and how it reads.

use unicode_width::UnicodeWidthStr;

use crate::model::{EventState, Function, Quality, Ratio, Scope, Totals, on_cpu_share};
use crate::render::cells::{
    amount_text, mark, mean_event, mean_ratio, mean_time, sum_quality, time_text,
};
use crate::text::{shorten, units};

const WIDEST_HEADING: usize = 18;

/// How the totals are shown, as the user has chosen with keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    pub scope: Scope,
    pub cumulative: bool,
    pub per_second: bool,
    /// Whether `--per` puts a request in the place of that second.
    pub has_requests: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Column {
    #[default]
    Calls,
    Time,
    /// CPU time is a column only in the tables of one function.
    CpuTime,
    Event(String),
    Ratio(Ratio),
    Median,
    Tail,
    OnCpu,
    Coverage,
}

impl Column {
    /// Lists the columns. Events come early, so that a narrow terminal shows them without
    /// scrolling.
    pub fn all(events: &[EventState]) -> Vec<Self> {
        [Self::Calls, Self::Time]
            .into_iter()
            .chain(events.iter().map(|event| Self::Event(event.name.clone())))
            .chain(Ratio::among(events).into_iter().map(Self::Ratio))
            .chain([Self::Median, Self::Tail, Self::OnCpu])
            .collect()
    }

    /// The heading, in two lines, which keeps the columns of long event names narrow.
    pub fn heading(&self, mode: Mode) -> [String; 2] {
        let fixed = match self {
            Self::Event(name) => {
                return two_lines(&units::heading(name).replacen("instructions", "instr", 1));
            }
            Self::Ratio(ratio) => return two_lines(&ratio.heading),
            Self::Calls if mode.counts_calls() => ["", "calls"],
            Self::Calls if mode.is_per_request() => ["calls", "/req"],
            Self::Time if mode.is_per_request() => ["time", "/req"],
            Self::Calls => ["calls", "/s"],
            Self::Time if mode.per_second => ["time", "/s"],
            Self::Time => ["time", "/call"],
            Self::CpuTime => ["CPU", "time"],
            Self::Coverage => ["", "probed"],
            Self::Median => ["time", "p50"],
            Self::Tail => ["time", "p99"],
            Self::OnCpu => ["on", "CPU"],
        };
        fixed.map(String::from)
    }

    /// The width depends on neither the values nor the mode, so that columns never move.
    pub fn width(&self) -> usize {
        let values = match self {
            Self::OnCpu | Self::Coverage => 6,
            Self::Ratio(ratio) => 5 + usize::from(ratio.is_share),
            Self::Calls => 7,
            Self::Event(name) if !units::is_clock(name) => 7,
            _ => 8,
        };
        let [upper, lower] = self.heading(Mode::default());
        values.max(upper.width()).max(lower.width())
    }

    /// The column's value for a period of `seconds`, or `None` if it was not measured.
    pub fn value(&self, function: &Function, mode: Mode, seconds: f64) -> Option<f64> {
        let per_call = |totals: &Totals| totals.per_call(mode.scope);
        let wall = &function.wall_ns;
        let whole_calls =
            mode.scope == Scope::Total || (wall.own == wall.total && wall.without_self == 0);
        match self {
            Self::Calls if mode.counts_calls() => Some(function.known_calls()? as f64),
            Self::Calls => rate(function.known_calls()?, seconds),
            Self::Coverage => Some(function.coverage()),
            Self::CpuTime => mode.read(&function.cpu_ns, seconds),
            Self::Time => mode.read(&function.wall_ns, seconds),
            Self::Event(name) => mode.read(function.events.get(name)?, seconds),
            Self::Ratio(ratio) => {
                let part = |name: &str| function.events.get(name)?.measured();
                Some(ratio.value(part, mode.scope)?.value)
            }
            // The histogram's times include callees, so there are no quantiles of self time.
            Self::Median => function.wall_quantile_ns(0.5).filter(|_| whole_calls),
            Self::Tail => function.wall_quantile_ns(0.99).filter(|_| whole_calls),
            Self::OnCpu if function.too_short() => None,
            Self::OnCpu => on_cpu_share(per_call(&function.wall_ns), per_call(&function.cpu_ns)),
        }
    }

    pub fn text(&self, function: &Function, mode: Mode, seconds: f64) -> Option<String> {
        let (quality, scope) = (function.shown_quality(), mode.scope);
        let value = match self.value(function, mode, seconds) {
            None if *self == Self::Calls && quality == Quality::AtLeast => 0.0,
            value => value?,
        };
        let sum_mark = |totals: &Totals| {
            let measured = totals.calls_in(scope).min(function.calls);
            mark(sum_quality(quality, measured < function.estimated_calls))
        };
        let time = |totals: &Totals| match mode.per_second {
            true => Some(time_text(sum_mark(totals), value)),
            false => mean_time(totals.measured().as_ref(), scope, function.too_short()),
        };
        let event = |name: &str| function.events.get(name)?.measured();
        match self {
            Self::Calls if mode.counts_calls() && value < 1000.0 => {
                Some(format!("{}{value}", mark(quality)))
            }
            Self::Calls => Some(format!("{}{}", mark(quality), units::amount(value))),
            Self::Time => time(&function.wall_ns),
            Self::CpuTime => time(&function.cpu_ns),
            Self::Event(name) if !mode.per_second => mean_event(name, event(name).as_ref(), scope),
            Self::Event(name) => Some(amount_text(
                sum_mark(function.events.get(name)?),
                Some(name),
                value,
            )),
            Self::Ratio(ratio) => mean_ratio(ratio, event, scope),
            Self::Median | Self::Tail => Some(units::nanoseconds(value)),
            Self::OnCpu | Self::Coverage => Some(units::percent(value)),
        }
    }
}

impl Mode {
    pub fn is_per_request(self) -> bool {
        self.per_second && self.has_requests
    }

    fn counts_calls(self) -> bool {
        self.cumulative && !self.per_second
    }

    fn read(self, totals: &Totals, seconds: f64) -> Option<f64> {
        match (self.per_second, self.scope) {
            (false, scope) => totals.per_call(scope),
            (true, scope) if totals.per_call(scope).is_none() => None,
            (true, scope) => rate(totals.estimate(scope), seconds),
        }
    }
}

pub fn rate(sum: u64, seconds: f64) -> Option<f64> {
    (seconds > 0.0).then(|| sum as f64 / seconds)
}

/// Breaks a name where its longer half is shortest.
fn two_lines(name: &str) -> [String; 2] {
    let separators = name.match_indices(['-', '_', '.', '/', ',']);
    let breaks = [0].into_iter().chain(separators.map(|(at, _)| at + 1));
    let at = breaks
        .min_by_key(|at| (*at).max(name.len() - at))
        .unwrap_or(0);
    [&name[..at], &name[at..]].map(|half| shorten(half, WIDEST_HEADING))
}
