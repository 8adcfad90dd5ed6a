//! One PMU in sysfs, and how terms become bits of its configuration.

use std::fs;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::PERF_TYPE_RAW;

use super::resolve::did_you_mean;
use super::syntax::{self, Term, number, raw_code};
use super::{Bias, Encoding, parse_cpus};

const CONFIG_FIELDS: [&str; 4] = ["config", "config1", "config2", "config3"];

const SAMPLING_TERMS: [&str; 14] = [
    "period",
    "freq",
    "time",
    "call-graph",
    "stack-size",
    "max-stack",
    "nr",
    "branch_type",
    "overwrite",
    "no-overwrite",
    "aux-output",
    "aux-action",
    "aux-sample-size",
    "ratio-to-prev",
];

/// PMUs that write samples or traces and keep no count.
const SAMPLERS: [&str; 7] = [
    "ibs_",
    "intel_pt",
    "intel_bts",
    "arm_spe",
    "cs_etm",
    "kprobe",
    "uprobe",
];

/// The fields of x86's event select register, for a machine that shows no `cpu` PMU.
const X86_FORMATS: [(&str, &str); 7] = [
    ("event", "config:0-7,32-35"),
    ("umask", "config:8-15"),
    ("edge", "config:18"),
    ("pc", "config:19"),
    ("any", "config:21"),
    ("inv", "config:23"),
    ("cmask", "config:24-31"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PmuKind {
    Core,
    /// Counts on each CPU with no limit on events, as `software` and `msr` do.
    Unlimited,
    /// Counts for a package, cache or device that CPUs share.
    Uncore,
    Sampler,
}

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    pub r#type: u32,
    pub kind: PmuKind,
    pub cpus: Option<Vec<u32>>,
    /// The PMU's sysfs folder. Formats and events are read on demand, as a server has thousands.
    folder: Option<PathBuf>,
}

impl Pmu {
    pub fn read(devices: &Path, name: String) -> Option<Self> {
        let folder = devices.join(&name);
        let text = |file| fs::read_to_string(folder.join(file)).ok();
        let cpus = text("cpus").and_then(|list| parse_cpus(&list));
        let kind = if SAMPLERS.iter().any(|prefix| name.starts_with(prefix)) {
            PmuKind::Sampler
        } else if name == "cpu" || cpus.is_some() {
            PmuKind::Core
        } else if folder.join("cpumask").exists() {
            PmuKind::Uncore
        } else {
            PmuKind::Unlimited
        };
        let r#type = text("type")?.trim().parse().ok()?;
        Some(Self {
            name,
            r#type,
            kind,
            cpus,
            folder: Some(folder),
        })
    }

    /// Makes a `cpu` PMU for a guest with none, so that `cpu/event=../` is encoded and then
    /// reported as unsupported.
    pub fn absent_x86() -> Self {
        Self {
            name: "cpu".into(),
            r#type: PERF_TYPE_RAW,
            kind: PmuKind::Core,
            cpus: None,
            folder: None,
        }
    }

    pub fn is_intel_hybrid(&self) -> bool {
        self.kind == PmuKind::Core && self.name.starts_with("cpu_")
    }

    /// Returns why none of this PMU's events can be counted in a function, if that is so.
    pub fn refusal(&self) -> Option<String> {
        let why = match self.kind {
            PmuKind::Core | PmuKind::Unlimited => return None,
            PmuKind::Uncore => {
                "is an uncore PMU: it counts for many CPUs at once, so no count belongs to one \
                 thread. Use `perf stat -a` for it"
            }
            PmuKind::Sampler => "samples or traces, and keeps no count. Use `perf record` for it",
        };
        Some(format!("{} {why}", self.name))
    }

    pub fn event_names(&self) -> Vec<String> {
        let attributes = [".scale", ".unit", ".per-pkg", ".snapshot"];
        let mut names = self.list("events");
        names.retain(|name| !attributes.iter().any(|end| name.ends_with(end)));
        names
    }

    /// Returns sysfs's spelling of an event. As in perf, case does not matter.
    pub fn event_name(&self, typed: &str) -> Option<String> {
        let mut names = self.event_names().into_iter();
        names.find(|name| name.eq_ignore_ascii_case(typed))
    }

    pub fn encode(&self, terms: &[Term]) -> Result<Encoding, String> {
        let mut words = [0; CONFIG_FIELDS.len()];
        let is_event = |term: &&Term| self.named_event(term).is_some();
        let (events, fields): (Vec<&Term>, Vec<&Term>) = terms.iter().partition(is_event);
        if events.len() > 1 {
            return Err("it names two events: give each its own PMU/EVENT/".into());
        }
        // A named event goes first, so that the user's own terms override it.
        for name in events.iter().filter_map(|term| self.named_event(term)) {
            let description = self.text("events", &name).unwrap_or_default();
            for term in syntax::terms(&description)? {
                if term.value == Some("?") {
                    if !fields.iter().any(|field| field.key == term.key) {
                        return Err(format!("{name} needs a value for `{}`", term.key));
                    }
                } else if !SAMPLING_TERMS.contains(&term.key) {
                    self.set(&term, &mut words)?;
                }
            }
        }
        for term in fields {
            self.set(term, &mut words)?;
        }
        let [config, config1, config2, config3] = words;
        Ok(Encoding {
            r#type: self.r#type,
            config,
            config1,
            config2,
            config3,
            ..Encoding::default()
        })
    }

    /// Returns what the probes add to a raw code of this core PMU, judging by its name in sysfs.
    pub fn bias(&self, config: u64) -> Bias {
        let is = |event| self.encodes(event, config);
        let instructions = match config {
            0x08 => self.name.starts_with("arm"),
            0xc0 => self.name.starts_with("cpu"),
            // Intel's fixed counter and its precise variant. Only Intel has a `pc` field.
            0x100 | 0x1c0 => self.text("format", "pc").is_some(),
            _ => false,
        };
        let steady = [
            "cpu-cycles",
            "cpu_cycles",
            "ref-cycles",
            "bus-cycles",
            "branch-instructions",
            "br_retired",
        ];
        if instructions || is("instructions") || is("inst_retired") {
            Bias::Instructions
        } else if steady.into_iter().any(is) {
            Bias::Repeatable
        } else {
            Bias::Noisy
        }
    }

    /// Returns whether an Arm core lacks a common event. Sysfs names exactly those that the core
    /// has (`armv8pmu_event_attr_is_visible` in drivers/perf/arm_pmuv3.c). The range is the part
    /// for which every supported kernel has names.
    pub fn lacks(&self, config: u64) -> bool {
        let is_named = || self.event_names().iter().any(|it| self.encodes(it, config));
        self.name.starts_with("armv") && (0x01..=0x1d).contains(&config) && !is_named()
    }

    fn encodes(&self, event: &str, config: u64) -> bool {
        let encoding = self.encode(&[Term::bare(event)]);
        encoding.is_ok_and(|encoding| encoding.config == config)
    }

    /// Returns the event that a term `EVENT` or `event=EVENT` names.
    fn named_event(&self, term: &Term) -> Option<String> {
        match (term.key, term.value) {
            (key, None) if self.format(key).is_none() => self.event_name(key),
            ("event", Some(value)) if number(value).is_none() => self.event_name(value),
            _ => None,
        }
    }

    fn set(&self, term: &Term, words: &mut [u64; CONFIG_FIELDS.len()]) -> Result<(), String> {
        let Term { key, value } = *term;
        let format = match (self.format(key), raw_code(key), value) {
            (Some(format), ..) => format,
            _ if CONFIG_FIELDS.contains(&key) => format!("{key}:0-63"),
            (_, Some(code), None) => {
                words[0] = code;
                return Ok(());
            }
            _ => return Err(self.unknown_term(key)),
        };
        let value = match value {
            Some(text) => number(text).ok_or(format!("`{text}` is not a 64-bit number"))?,
            None => 1,
        };
        let (word, bits) = field(&format).ok_or_else(|| {
            format!("the kernel describes `{key}` as {format:?}, which fnpmu cannot read")
        })?;
        let most = u64::MAX >> (64 - bits.len());
        if value > most {
            return Err(format!("`{key}` is at most {most:#x} on {}", self.name));
        }
        for (from, to) in bits.into_iter().enumerate() {
            words[word] = words[word] & !(1 << to) | (value >> from & 1) << to;
        }
        Ok(())
    }

    fn unknown_term(&self, key: &str) -> String {
        if SAMPLING_TERMS.contains(&key) {
            return format!("`{key}` is for sampling, and fnpmu counts every event: leave it out");
        }
        let mut terms = match self.folder {
            Some(_) => self.list("format"),
            None => X86_FORMATS.map(|(name, _)| name.to_owned()).into(),
        };
        terms.extend(["config", "name"].map(String::from));
        let hint = did_you_mean(key, &[terms.clone(), self.event_names()].concat());
        format!(
            "{} has no term or event `{key}`.{hint} Its terms are {}",
            self.name,
            terms.join(", ")
        )
    }

    fn format(&self, key: &str) -> Option<String> {
        if self.folder.is_some() {
            return self.text("format", key);
        }
        let (_, bits) = X86_FORMATS.iter().find(|(name, _)| *name == key)?;
        Some((*bits).into())
    }

    fn list(&self, part: &str) -> Vec<String> {
        let folder = self.folder.as_ref();
        folder.map_or(Vec::new(), |folder| file_names(&folder.join(part)))
    }

    pub fn text(&self, part: &str, name: &str) -> Option<String> {
        // Only a listed name is opened, so that a term cannot be a path.
        let name = self.list(part).into_iter().find(|listed| listed == name)?;
        let text = fs::read_to_string(self.folder.as_ref()?.join(part).join(name)).ok()?;
        Some(text.trim().to_owned())
    }
}

/// Parses a format such as `config:0-7,32-35` into an index in `CONFIG_FIELDS` and sorted bits.
fn field(format: &str) -> Option<(usize, Vec<u32>)> {
    let (word, ranges) = format.split_once(':')?;
    let mut bits = parse_cpus(ranges)?;
    bits.sort_unstable();
    bits.dedup();
    let word = CONFIG_FIELDS.iter().position(|name| *name == word)?;
    (*bits.last()? < u64::BITS).then_some((word, bits))
}

/// Returns the sorted names in a folder, or none if it cannot be read.
pub fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.collect();
    names.sort_unstable();
    names
}
