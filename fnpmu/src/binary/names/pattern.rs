//! The `[OBJECT:]PATTERN` of the `--function` flag.

use std::fmt;
use std::path::{Path, PathBuf};

use super::matcher::NameMatcher;
use crate::binary::{LinkAddress, Object, limits};
use crate::error::Usage;

/// Selects functions by name or address.
#[derive(Clone, Debug)]
pub struct Pattern {
    typed: String,
    object: Option<String>,
    /// The files that OBJECT has resolved to inside the root directories of processes.
    paths: Vec<PathBuf>,
    pub(super) criterion: Criterion,
}

#[derive(Clone, Debug)]
pub(super) enum Criterion {
    Name(NameMatcher),
    Address(LinkAddress),
}

impl Pattern {
    pub fn parse(typed: &str) -> Result<Pattern, Usage> {
        if typed.len() > limits::NAME_BYTES {
            return Err(Usage(format!(
                "a function pattern of {} bytes exceeds the limit of {}; shorten it with `*`",
                typed.len(),
                limits::NAME_BYTES
            )));
        }
        let (object, name) = match separator(typed) {
            Some(at) => (Some(&typed[..at]), typed[at + 1..].trim()),
            None => (None, typed.trim()),
        };
        let criterion = match object {
            Some("") => Err("has nothing before its `:`; write a path or a library's name there"),
            _ => Criterion::parse(name, object.is_some()),
        };
        let shown = typed.escape_debug();
        let refuse = |problem| Usage(format!("the function pattern `{shown}` {problem}"));
        Ok(Pattern {
            typed: typed.to_owned(),
            object: object.map(str::to_owned),
            paths: Vec::new(),
            criterion: criterion.map_err(refuse)?,
        })
    }

    /// Returns OBJECT if it is a path.
    pub fn object_path(&self) -> Option<&Path> {
        let object = self.object.as_deref()?;
        object.contains('/').then(|| Path::new(object))
    }

    /// Returns OBJECT if it is not a path.
    pub fn object_name(&self) -> Option<&str> {
        self.object.as_deref().filter(|it| !it.contains('/'))
    }

    /// Makes OBJECT also name `program`, if OBJECT is the last part of `link`, a path that leads there.
    pub fn add_link(&mut self, link: &Path, program: &Object) {
        if self.object_name().is_some_and(|name| link.ends_with(name)) {
            self.add_path(program.path());
        }
    }

    /// Makes OBJECT also name the file at `path`.
    pub fn add_path(&mut self, path: &Path) {
        const MOST: usize = 256;
        if self.paths.len() < MOST && !self.paths.iter().any(|known| known == path) {
            self.paths.push(path.to_owned());
        }
    }

    /// Returns the pattern as if `file` were its OBJECT. It still reads as it was typed.
    #[must_use]
    pub fn only_in(&self, file: &Object) -> Pattern {
        Pattern {
            object: Some(file.path().to_string_lossy().into_owned()),
            paths: vec![file.path().to_owned()],
            ..self.clone()
        }
    }

    pub(super) fn matcher(&self) -> Option<&NameMatcher> {
        match &self.criterion {
            Criterion::Name(matcher) => Some(matcher),
            Criterion::Address(_) => None,
        }
    }

    pub fn has_object(&self) -> bool {
        self.object.is_some()
    }

    /// Like [`Pattern::applies_to`], but by the path alone, for a file that cannot be parsed.
    pub fn may_apply_to(&self, file: &Path) -> bool {
        let base_name = file.file_name().unwrap_or_default();
        match (self.object_path(), &self.object) {
            (Some(path), _) => {
                path.file_name() == Some(base_name)
                    || path.canonicalize().is_ok_and(|real| real == file)
                    || self.paths.iter().any(|known| known == file)
            }
            (None, Some(name)) => is_short_for(name, &base_name.to_string_lossy()),
            (None, None) => true,
        }
    }

    /// Returns whether OBJECT names this file, or true if the pattern has no OBJECT.
    pub fn applies_to(&self, object: &Object) -> bool {
        let Some(name) = &self.object else {
            return true;
        };
        if let Some(path) = self.object_path() {
            // A file that was replaced while it runs still goes by its path.
            return path == object.path()
                || self.paths.iter().any(|known| known == object.path())
                || path.canonicalize().is_ok_and(|real| real == object.path())
                || object.is_at(path);
        }
        let base_name = object.path().file_name().unwrap_or_default();
        self.paths.iter().any(|known| known == object.path())
            || is_short_for(name, object.label())
            || is_short_for(name, &base_name.to_string_lossy())
    }
}

impl Criterion {
    fn parse(name: &str, has_object: bool) -> Result<Criterion, &'static str> {
        if let Some(digits) = name.strip_prefix("0x") {
            return match u64::from_str_radix(digits, 16) {
                Ok(address) if has_object => Ok(Criterion::Address(LinkAddress(address))),
                Ok(_) => Err("needs the file that the address is in, as in `./server:0x1139`"),
                Err(_) => Err("is not a hexadecimal address of 64 bits"),
            };
        }
        let (name, version) = match name.split_once('@') {
            Some((name, version)) => (name, Some(version.trim_start_matches('@'))),
            None => (name, None),
        };
        if name.is_empty() {
            return Err("names no function; write a name, or `*` for all");
        }
        if version == Some("") {
            return Err("has no version after its `@`; leave the `@` out for all versions");
        }
        Ok(Criterion::Name(NameMatcher::new(name, version)))
    }
}

/// Finds the colon after OBJECT. It is the last that cannot be part of a name, as those in `a::b`,
/// `f[abi:cxx11]`, `{closure:x#0}` and Go's `type:.eq.T` are. So paths may hold colons too.
fn separator(typed: &str) -> Option<usize> {
    let bytes = typed.as_bytes();
    let mut depth = 0usize;
    (0..bytes.len()).rfind(|&at| {
        match bytes[at] {
            b']' | b'}' => depth += 1,
            b'[' | b'{' => depth = depth.saturating_sub(1),
            _ => {}
        }
        (bytes[at], depth) == (b':', 0)
            && !bytes[..at].ends_with(b":")
            && !matches!(bytes.get(at + 1), Some(b':' | b'.'))
    })
}

/// `libc`, `libc.so` and `c` are short for `libc.so.6` and `libc-2.31.so`, not for `libcap.so.2`.
fn is_short_for(short: &str, file: &str) -> bool {
    let Some((stem, _)) = file.split_once(".so") else {
        return short == file;
    };
    let fits = |name: &str| {
        let rest = name.strip_prefix(short).map(str::as_bytes);
        matches!(rest, Some([] | [b'-' | b'.', b'0'..=b'9', ..]))
    };
    fits(file) || fits(stem) || stem.strip_prefix("lib").is_some_and(fits)
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Pattern) -> bool {
        self.typed == other.typed
    }
}

impl Eq for Pattern {}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}
