//! Builds a test program and plans its functions by name.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use crate::binary::{LinkAddress, Object, Symbol};
use crate::code::{Conditions, Exit, ExitChoice, ObjectIndex, Planner, Probes, Return, Skip};

pub const ARM64_CC: &str = "aarch64-linux-gnu-gcc";

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/programs/code")
        .join(name)
}

pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn open(path: &Path) -> Arc<Object> {
    Arc::new(Object::open_path(path).unwrap())
}

/// A library as this compiler links it.
pub fn system_library(compiler: &str, name: &str) -> PathBuf {
    run(Command::new(compiler).arg(format!("-print-file-name={name}")))
        .trim()
        .into()
}

pub struct Built {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Built {
    /// Runs a compiler that takes `-o`, and then the source.
    pub fn by(command: &mut Command, file: &str) -> Built {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("program");
        run(command.arg("-o").arg(&path).arg(source(file)));
        Built {
            path,
            _folder: folder,
        }
    }

    pub fn new(compiler: &str, flags: &str, file: &str) -> Built {
        Built::by(Command::new(compiler).args(flags.split_whitespace()), file)
    }

    pub fn plans(&self) -> Plans {
        Plans::new(&[&self.path], Conditions::default())
    }

    pub fn plans_with(&self, choice: ExitChoice) -> Plans {
        Plans {
            choice,
            ..self.plans()
        }
    }
}

pub struct Plans {
    pub planner: Planner,
    pub object: Arc<Object>,
    pub choice: ExitChoice,
}

impl Plans {
    pub fn new(paths: &[&Path], conditions: Conditions) -> Plans {
        let objects: Vec<_> = paths.iter().map(|path| open(path)).collect();
        Plans {
            object: objects[0].clone(),
            planner: Planner::new(objects, conditions),
            choice: ExitChoice::Auto,
        }
    }

    pub fn address(&self, name: &str) -> LinkAddress {
        let symbols = self.object.symbols_named(name);
        symbols
            .first()
            .unwrap_or_else(|| panic!("no function {name}"))
            .address
    }

    pub fn plan(&mut self, name: &str) -> Result<Probes, Skip> {
        let address = self.address(name);
        let size = self.object.symbols_named(name)[0].size;
        self.plan_at(address, size)
    }

    pub fn plan_at(&mut self, address: LinkAddress, size: u64) -> Result<Probes, Skip> {
        let planner = &mut self.planner;
        planner.probes(ObjectIndex(0), address, size, self.choice)
    }

    /// One symbol for each function of the first object.
    pub fn functions(&self) -> Vec<Symbol> {
        let mut functions = self.object.symbols().to_vec();
        functions.dedup_by_key(|symbol| symbol.address);
        functions.retain(|symbol| !self.object.raw_name(symbol).contains(".cold"));
        functions
    }

    pub fn probes(&mut self, name: &str) -> Probes {
        self.plan(name)
            .unwrap_or_else(|skip| panic!("{name}: {skip:?}"))
    }

    pub fn skip(&mut self, name: &str) -> String {
        self.plan(name).expect_err(name).kind.to_string()
    }

    /// How many instructions the entry probe moved past, and the one that it is on.
    pub fn entry(&mut self, name: &str) -> String {
        let entry = self.probes(name).entry;
        format!(
            "{} {} {:?}",
            entry.moved_past, entry.site.instruction, entry.site.execution
        )
    }

    pub fn returns(&mut self, name: &str) -> Vec<Return> {
        match self.probes(name).exit {
            Exit::Returns(returns) => returns,
            Exit::Uretprobe => panic!("{name} has a uretprobe"),
        }
    }

    /// Each exit as its function, its instruction and its flags, sorted.
    pub fn exits(&mut self, name: &str) -> Vec<String> {
        let returns = self.returns(name);
        let describe = |exit: &Return| {
            let owner = self.object.symbol_at(exit.site.address);
            let owner = owner.map_or("?", |symbol| self.object.raw_name(symbol));
            let borrowed = if exit.borrowed { " borrowed" } else { "" };
            let cut = if exit.cut { " cut" } else { "" };
            format!("{owner} {}{borrowed}{cut}", exit.site.instruction)
        };
        let mut exits: Vec<_> = returns.iter().map(describe).collect();
        exits.sort();
        exits
    }
}
