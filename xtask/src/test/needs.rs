//! What an ignored test needs, which it declares as the reason in its `#[ignore]` attribute:
//! `#[ignore = "needs root, memcached and tmux: run cargo xtask test"]`.

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::guest::{Arch, Kernel};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// Every place meets this need, since xtask runs all ignored tests as root.
    Root,
    /// The test runs in the guests as well as on the host.
    AllPlatforms,
    /// The test changes the system or probes all of it, so it runs only in the guests.
    Guest,
    /// The test runs only in the guests whose emulated PMU counts instructions exactly.
    EmulatedPmu,
    Arch(Arch),
    /// The test runs only in the guests that boot this kernel.
    Kernel(Kernel),
    Resource(Resource),
}

/// Something that only the host can have. `provisions.rs` says where each comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Resource {
    Arm64Gcc,
    Bolt,
    BoostContext,
    Chromium,
    Clang,
    Curl,
    CurrentGo,
    Deb,
    /// The distribution's default, with its OpenMP runtime. It is older than `Clang`.
    DebianClang,
    Dwz,
    Gdb,
    Git,
    Go,
    #[value(name = "g++")]
    Gxx,
    Httpd,
    InstalledCopy,
    Libc6Dbg,
    Libpfm4,
    Lld,
    Memcached,
    Mold,
    Node,
    Openssl,
    Perf,
    #[value(name = "perf_event_paranoid>0")]
    PerfEventParanoid,
    Postgres,
    Prometheus,
    #[value(name = "prometheus-3")]
    Prometheus3,
    RealPmu,
    Script,
    Squashfuse,
    Strace,
    SystemdAnalyze,
    SystemdGuest,
    Tmux,
    VictoriaMetrics,
    Xz,
}

/// Reads the needs from the reason of an `#[ignore]`. What follows a colon is for people.
pub fn parse(reason: &str) -> Result<Vec<Need>> {
    let declaration = reason.split_once(':').map_or(reason, |(before, _)| before);
    let list = declaration
        .strip_prefix("needs ")
        .context(r#"it must say what it needs, as in #[ignore = "needs root"]"#)?;
    let words = list.split(", ").flat_map(|part| part.split(" and "));
    words.map(Need::named).collect()
}

impl Need {
    fn all() -> impl Iterator<Item = Self> {
        let resources = Resource::value_variants().iter().copied();
        [
            Self::Root,
            Self::AllPlatforms,
            Self::Guest,
            Self::EmulatedPmu,
        ]
        .into_iter()
        .chain(Arch::ALL.map(Self::Arch))
        .chain(Kernel::ALL.map(Self::Kernel))
        .chain(resources.map(Self::Resource))
    }

    fn named(word: &str) -> Result<Self> {
        let found = Self::all().find(|need| need.name() == word);
        found.with_context(|| {
            let known = Vec::from_iter(Self::all().map(Self::name)).join(", ");
            format!("{word:?} is not a need. The needs are {known}")
        })
    }

    pub fn name(self) -> String {
        match self {
            Self::Root => "root".into(),
            Self::AllPlatforms => "all-platforms".into(),
            Self::Guest => "guest".into(),
            Self::EmulatedPmu => "emulated-pmu".into(),
            Self::Arch(arch) => arch.name().into(),
            Self::Kernel(kernel) => format!("linux-{}", kernel.series()),
            Self::Resource(resource) => super::name_of(&resource),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_a_list_of_needs() {
        let needs = parse("needs root, x86, linux-6.1 and g++: run cargo xtask test");
        let expected = [
            Need::Root,
            Need::Arch(Arch::X86_64),
            Need::Kernel(Kernel::V6_1),
            Need::Resource(Resource::Gxx),
        ];
        assert_eq!(needs.unwrap(), expected);
    }

    #[test]
    fn a_misspelt_need_is_an_error_that_lists_the_right_ones() {
        let error = parse("needs root and all-platform")
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with(r#""all-platform" is not a need"#),
            "{error}"
        );
        assert!(error.contains("all-platforms"), "{error}");
    }

    #[test]
    fn a_test_cannot_be_ignored_without_a_need() {
        for reason in ["", "flaky", "needs ", "needs : later"] {
            assert!(parse(reason).is_err(), "{reason:?}");
        }
    }
}
