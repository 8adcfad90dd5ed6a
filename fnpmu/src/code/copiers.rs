//! Recognises the programs and libraries that copy their code, or that checksum it.
//!
//! Programs that copy their code late and through libc, as HHVM does, are left to the guards.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use memchr::memmem;

use crate::binary::Object;

/// A program or library that moves code to huge pages while the process starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Copier {
    pub name: &'static str,
    switch: Switch,
}

/// What turns the copying on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Switch {
    AlwaysOn,
    NodeOption,
}

impl Copier {
    /// Whether a process that was started like this may copy its code. `arguments` begins with the
    /// program's name, and `environment` has entries of the form `NAME=value`.
    pub fn may_copy(&self, arguments: &[OsString], environment: &[OsString]) -> bool {
        match self.switch {
            // `/proc` shows no arguments until an exec is complete.
            _ if arguments.is_empty() => true,
            Switch::AlwaysOn => true,
            Switch::NodeOption => {
                let mut entries = environment.iter().map(|entry| entry.as_bytes());
                let options = entries.find_map(|it| it.strip_prefix(b"NODE_OPTIONS="));
                let options = options.unwrap_or_default();
                let given = arguments.iter().map(|argument| argument.as_bytes());
                given
                    .chain(options.split(u8::is_ascii_whitespace))
                    .any(may_ask_for_large_pages)
            }
        }
    }
}

/// Whether one of Node's options turns large pages on, or names a file of options that may.
fn may_ask_for_large_pages(option: &[u8]) -> bool {
    let has = |text: &str| memmem::find(option, text.as_bytes()).is_some();
    has("--") && (has("largepages") && !has("=off") || has("env-file") || has("config-file"))
}

/// Returns the copier that `object` is or contains. A library may copy other files' code too.
pub fn known_copier(object: &Object) -> Option<Copier> {
    let (name, switch) = if defines(object, "_ZN4node25MapStaticCodeToLargePagesEv") {
        ("Node.js", Switch::NodeOption)
    } else if is_hugified(object) {
        ("BOLT's -hugify", Switch::AlwaysOn)
    } else if object.section("lpstub").is_some()
        || object.section(".lpstub").is_some()
        || defines(object, "MapStaticCodeToLargePages")
    {
        ("Intel's iodlr", Switch::AlwaysOn)
    } else if object.label().starts_with("libhugetlbfs.so") {
        // Without `HUGETLB_ELFMAP` it still moves the segments of a program that is marked for it.
        ("libhugetlbfs", Switch::AlwaysOn)
    } else if defines(object, "_ZN2DB15remapExecutableEv") {
        ("ClickHouse", Switch::AlwaysOn)
    } else {
        return None;
    };
    Some(Copier { name, switch })
}

/// BOLT leaves its command line in a note, which survives stripping.
fn is_hugified(object: &Object) -> bool {
    let note = object.section_data(".note.bolt_info").unwrap_or_default();
    defines(object, "__bolt_hugify_start_program") || memmem::find(&note, b"-hugify").is_some()
}

/// Names what in `object` is known to checksum its loaded code, and to exit if that has changed.
pub fn checks_own_code(object: &Object) -> Option<&'static str> {
    let has_section = |name| object.section(name).is_some();
    if has_section(".clickhouse.hash") || has_section(".note.ClickHouse.hash") {
        Some("ClickHouse")
    } else if defines(object, "BORINGSSL_integrity_test")
        || defines(object, "BORINGSSL_bcm_power_on_self_test")
    {
        Some("the FIPS module of BoringSSL or AWS-LC")
    } else {
        None
    }
}

fn defines(object: &Object, function: &str) -> bool {
    !object.symbols_named(function).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_copies_only_when_an_option_may_ask_for_it() {
        let node = Copier {
            name: "Node.js",
            switch: Switch::NodeOption,
        };
        let copies = |command: &str, variable: &str| {
            let arguments = Vec::from_iter(command.split_whitespace().map(OsString::from));
            node.may_copy(&arguments, &[variable.into()])
        };
        assert!(!copies("node largepages.js", "A=--use-largepages=on"));
        assert!(!copies("node --use-largepages=off a.js", "NODE_OPTIONS="));
        assert!(copies("node --use-largepages=on a.js", ""));
        assert!(copies("node --use_largepages silent a.js", ""));
        assert!(copies("node", "NODE_OPTIONS=--jitless --use-largepages=on"));
        assert!(copies("node --env-file=.env a.js", ""));
        assert!(copies("", ""));
    }
}
