//! Debian's kernels under QEMU's software emulation, which needs no privileges and no KVM.

mod image;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::{debian, setup};
pub use image::{Image, cross_build};

pub const NAMES: [&str; 6] = [
    "x86-6.1",
    "x86-6.12",
    "x86-newest",
    "arm64-6.1",
    "arm64-6.12",
    "arm64-newest",
];
/// The limit on one boot, in real time. A test's own limit is in the guest's time, which may stand
/// still.
const TIME_LIMIT: &str = "20m";
/// Without `norandmaps`, QEMU translates fnpmu's code anew at each start, which doubles its time.
const KERNEL_OPTIONS: &str =
    "quiet panic=-1 oops=panic no_timer_check mitigations=off cryptomgr.notests norandmaps";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arch {
    X86_64,
    Arm64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    /// Two CPUs, with every instruction set extension that matters to probes.
    Plain,
    /// One CPU with an Arm PMU, whose 6 counters count instructions exactly. There is only one CPU
    /// because QEMU keeps one instruction count for all of them.
    Counting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    /// It has no `uprobe_multi` links.
    V6_1,
    /// Debian's build of it refuses `bpf_perf_event_read_value`.
    V6_12,
    /// The newest that Debian offered when the cache was filled.
    Newest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guest {
    pub arch: Arch,
    pub kernel: Kernel,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::Arm64, Self::X86_64];
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::X86_64
    };

    fn pick<T>(self, x86: T, arm: T) -> T {
        match self {
            Self::X86_64 => x86,
            Self::Arm64 => arm,
        }
    }

    pub fn name(self) -> &'static str {
        self.pick("x86", "arm64")
    }

    /// Returns the name that Rust, GCC and QEMU use.
    pub fn rust_name(self) -> &'static str {
        self.pick("x86_64", "aarch64")
    }

    fn debian_name(self) -> &'static str {
        self.pick("amd64", "arm64")
    }
}

impl Machine {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Counting => "-pmu",
        }
    }
}

impl Kernel {
    pub const ALL: [Self; 3] = [Self::V6_1, Self::V6_12, Self::Newest];

    pub fn series(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::Newest => "newest",
        }
    }
}

impl Guest {
    pub fn all() -> impl Iterator<Item = Self> {
        let of_arch = |arch| Kernel::ALL.map(|kernel| Self { arch, kernel });
        Arch::ALL.into_iter().flat_map(of_arch)
    }

    pub fn name(self) -> String {
        format!("{}-{}", self.arch.name(), self.kernel.series())
    }

    /// Installs or downloads everything that is needed to build this guest's image and to boot it.
    pub fn install(self) -> Result<()> {
        image::install_tools(self.arch)?;
        setup::packages(&[self.arch.pick("qemu-system-x86", "qemu-system-arm")])?;
        self.kernel_image()?;
        Ok(())
    }

    pub fn kernel_image(self) -> Result<PathBuf> {
        let series = (self.kernel != Kernel::Newest).then(|| self.kernel.series());
        debian::kernel(series, self.arch.debian_name())
    }

    /// Returns a command that boots the guest with its console on standard output, and no network
    /// or disk.
    pub fn qemu(self, machine: Machine, initramfs: &Path) -> Result<Command> {
        let arch = self.arch;
        let hardware = match machine {
            Machine::Plain => arch.pick(
                "-M q35 -cpu max,la57=off -smp 2",
                "-M virt -cpu max,pauth-impdef=on,sve=off,sme=off -smp 2",
            ),
            Machine::Counting => "-M virt -cpu cortex-a72 -smp 1 -icount shift=0,sleep=off",
        };
        let console = arch.pick("ttyS0", "ttyAMA0");
        let mut command = Command::new("timeout");
        command
            .args(["--foreground", TIME_LIMIT])
            .arg(format!("qemu-system-{}", arch.rust_name()))
            .args(hardware.split(' '))
            // With a thread for each CPU, one can run stale code after another has patched it. An old
            // breakpoint then panics the kernel, or a uprobe steps another probe's instruction.
            .args(["-accel", "tcg,thread=single"])
            .args(["-m", "1536", "-nodefaults", "-nic", "none"])
            .args(["-display", "none", "-serial", "stdio", "-no-reboot"])
            .arg("-kernel")
            .arg(self.kernel_image()?)
            .arg("-initrd")
            .arg(initramfs)
            .arg("-append")
            .arg(format!("console={console} {KERNEL_OPTIONS}"))
            .stdin(Stdio::null());
        Ok(command)
    }
}
