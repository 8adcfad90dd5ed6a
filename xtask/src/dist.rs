//! `cargo xtask dist`: a .deb and a tarball of the same files, for this machine's architecture.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result};

use crate::builds::Artifacts;
use crate::debian;
use crate::shell::{Run, cargo, emptied, say, target_dir, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DOCS: &str = "usr/share/doc/fnpmu";

/// Files from `fnpmu/packaging`. An upgrade keeps the user's changes to those in `etc`.
const FILES: [Packaged; 3] = [
    Packaged {
        from: "systemd/fnpmu.service",
        to: "usr/lib/systemd/system/fnpmu.service",
    },
    Packaged {
        from: "systemd/default",
        to: "etc/default/fnpmu",
    },
    Packaged {
        from: "fnpmu.yml",
        to: "etc/fnpmu/fnpmu.yml",
    },
];
/// These go into `usr/share/fnpmu`, because some systems do not install `usr/share/doc`.
const EXAMPLES: [&str; 5] = [
    "web.yml",
    "systemd/without-sys-admin.conf",
    "prometheus/rules.yml",
    "grafana/dashboard.json",
    "kubernetes/daemonset.yml",
];
const COMPLETIONS: [Completion; 3] = [
    Completion {
        shell: "bash",
        to: "usr/share/bash-completion/completions/fnpmu",
    },
    Completion {
        shell: "fish",
        to: "usr/share/fish/vendor_completions.d/fnpmu.fish",
    },
    Completion {
        shell: "zsh",
        to: "usr/share/zsh/vendor-completions/_fnpmu",
    },
];

struct Packaged {
    from: &'static str,
    to: &'static str,
}

struct Completion {
    shell: &'static str,
    to: &'static str,
}

#[derive(clap::Args)]
pub struct Args {
    /// Pack this fnpmu, instead of making a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The folder for the packages [default: target/dist]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub struct Packages {
    pub deb: PathBuf,
    pub tarball: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let binary = match args.binary {
        Some(binary) => binary,
        None => {
            say("building fnpmu");
            let mut build = cargo();
            build.args(["build", "--locked", "--release", "--package", "fnpmu"]);
            Artifacts::of(&mut build)?.fnpmu()?.to_owned()
        }
    };
    let packages = pack(&binary, &args.output.unwrap_or(target_dir().join("dist")))?;
    println!("{}\n{}", packages.deb.display(), packages.tarball.display());
    Ok(())
}

pub fn pack(binary: &Path, output: &Path) -> Result<Packages> {
    let (output, arch) = (absolute(output)?, debian::own_arch()?);
    let name = format!("fnpmu-{VERSION}-linux-{arch}");
    let stage = emptied(target_dir().join("dist-stage"))?;
    let root = Root {
        folder: stage.join(&name),
    };
    let packages = Packages {
        deb: output.join(format!("fnpmu_{VERSION}_{arch}.deb")),
        tarball: output.join(format!("{name}.tar.gz")),
    };
    say("packing a tarball and a .deb");
    fs::create_dir_all(&output)?;
    root.fill(binary)?;
    Command::new("tar")
        .args([
            "--create",
            "--gzip",
            "--sort=name",
            "--owner=root:0",
            "--group=root:0",
            "--file",
        ])
        .args([&packages.tarball, Path::new(&name)])
        .current_dir(&stage)
        .run()?;
    root.add_control_files(&arch)?;
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "-z6", "--build"])
        .args([&root.folder, &packages.deb])
        .read()?;
    fs::remove_dir_all(stage)?;
    Ok(packages)
}

fn source(name: &str) -> PathBuf {
    workspace().join("fnpmu/packaging").join(name)
}

/// A folder with the package's files, laid out as they will be under `/`.
struct Root {
    folder: PathBuf,
}

impl Root {
    fn fill(&self, binary: &Path) -> Result<()> {
        self.copy(binary, "usr/bin/fnpmu", 0o755)?;
        let fnpmu = || Command::new(self.folder.join("usr/bin/fnpmu"));
        for Packaged { from, to } in FILES {
            self.copy(&source(from), to, 0o644)?;
        }
        for example in EXAMPLES {
            self.copy(
                &source(example),
                &format!("usr/share/fnpmu/{example}"),
                0o644,
            )?;
        }
        for Completion { shell, to } in COMPLETIONS {
            self.write(to, fnpmu().args(["completions", shell]).read()?, 0o644)?;
        }
        let pages = emptied(self.folder.join("usr/share/man/man1"))?;
        fnpmu().arg("man-pages").arg(&pages).run()?;
        Command::new("gzip").arg("-9nr").arg(pages).run()?;

        let mut documents = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"]
            .map(String::from)
            .to_vec();
        for page in fs::read_dir(workspace().join("docs"))? {
            let page = page?;
            if page.file_type()?.is_file() {
                documents.push(format!("docs/{}", page.file_name().display()));
            }
        }
        for name in documents {
            self.copy(&workspace().join(&name), &format!("{DOCS}/{name}"), 0o644)?;
        }
        self.copy(
            &source("debian/copyright"),
            &format!("{DOCS}/copyright"),
            0o644,
        )?;
        self.ignore_umask()
    }

    fn add_control_files(&self, arch: &str) -> Result<()> {
        let usage = Command::new("du")
            .args(["-sk", "--apparent-size"])
            .arg(&self.folder)
            .read()?;
        let control = fs::read_to_string(source("debian/control"))?
            .replace("@VERSION@", VERSION)
            .replace("@ARCH@", arch)
            .replace("@KIB@", usage.split('\t').next().unwrap_or_default())
            .replace(
                "@GLIBC@",
                &newest_glibc(&self.folder.join("usr/bin/fnpmu"))?,
            );
        self.write("DEBIAN/control", control, 0o644)?;
        let settings = FILES.iter().filter(|file| file.to.starts_with("etc/"));
        let settings: String = settings.map(|file| format!("/{}\n", file.to)).collect();
        self.write("DEBIAN/conffiles", settings, 0o644)?;
        for script in ["postinst", "prerm", "postrm"] {
            self.copy(
                &source("debian").join(script),
                &format!("DEBIAN/{script}"),
                0o755,
            )?;
        }
        self.ignore_umask()
    }

    fn ignore_umask(&self) -> Result<()> {
        Command::new("chmod")
            .args(["-R", "a+rX,go-w,a-s"])
            .arg(&self.folder)
            .run()
    }

    fn copy(&self, from: &Path, to: &str, mode: u32) -> Result<()> {
        let bytes = fs::read(from).with_context(|| format!("cannot read {from:?}"))?;
        self.write(to, bytes, mode)
    }

    fn write(&self, to: &str, bytes: impl AsRef<[u8]>, mode: u32) -> Result<()> {
        let path = self.folder.join(to);
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
        fs::write(&path, bytes)?;
        Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
    }
}

/// Returns the newest glibc version whose symbols `binary` uses, which is the oldest that can run
/// it.
fn newest_glibc(binary: &Path) -> Result<String> {
    let headers = Command::new("objdump").arg("-p").arg(binary).read()?;
    let minors = headers.split_whitespace().filter_map(|word| {
        let rest = word.strip_prefix("GLIBC_2.")?;
        rest.split('.').next()?.parse::<u32>().ok()
    });
    let newest = minors.max().context("the binary is not linked to glibc")?;
    Ok(format!("2.{newest}"))
}
