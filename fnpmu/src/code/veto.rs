//! What rules out uretprobes for a whole process, whatever the function.
//!
//! A signal handler runs on top of any function, so no proof about calls covers it.

use std::collections::HashSet;

use super::image::Image;
use super::{Conditions, known, rust};

const ALTERNATE_STACK: &str = "sigaltstack";
const CANCEL_TYPE: &str = "pthread_setcanceltype";
const TIMERS: &[&str] = &["setitimer", "timer_create"];
const FILTERS: &[&str] = &["seccomp_load", "prctl", "syscall"];
/// Runtimes that turn a fault into an exception, thrown from the signal handler.
const THROWING_HANDLERS: &[&str] = &["__gnat_install_handler", "__go_go", "_Jv_Throw"];

/// The functions that matter here, of those that the process uses outside the C library.
#[derive(Default)]
pub struct ProcessFeatures {
    uses: HashSet<&'static str>,
    pub go: bool,
}

impl ProcessFeatures {
    pub fn of(images: &[Image]) -> ProcessFeatures {
        let lists = [
            &[ALTERNATE_STACK, CANCEL_TYPE],
            TIMERS,
            FILTERS,
            THROWING_HANDLERS,
            known::FIBER_SWITCHES,
            known::STACK_WALKS,
        ];
        let watched: HashSet<&'static str> = lists.concat().into_iter().collect();
        let mut features = ProcessFeatures::default();
        let images = || {
            images
                .iter()
                .filter(|image| !known::is_c_library(&image.object))
        };
        for object in images().map(|image| &image.object) {
            features.go |= object.go().is_some();
            // libstdc++ has `syscall` for futexes, and an unwinder defines a walk without doing one.
            let exempt = |name: &str| name == "syscall" && object.label().starts_with("libstdc++");
            let imported = object
                .imports()
                .iter()
                .filter_map(|name| watched.get(name.as_str()));
            features.uses.extend(imported.filter(|name| !exempt(name)));
            if !["libgcc_s", "libunwind"]
                .iter()
                .any(|name| object.label().starts_with(name))
            {
                let linked = watched
                    .iter()
                    .filter(|name| !object.symbols_named(name).is_empty());
                features.uses.extend(linked);
            }
        }
        if features.uses.contains(ALTERNATE_STACK) && images().all(rust::only_std_handles_signals) {
            features.uses.remove(ALTERNATE_STACK);
        }
        features
    }

    fn any(&self, names: &[&'static str]) -> Option<&'static str> {
        names.iter().copied().find(|name| self.uses.contains(name))
    }

    pub fn switches_fibers(&self) -> bool {
        self.any(known::FIBER_SWITCHES).is_some()
    }

    /// Why no function of an object may have a uretprobe.
    pub fn veto(&self, conditions: Conditions, in_executable: bool) -> Option<String> {
        if self.go {
            return Some("the process has a Go runtime".into());
        }
        if conditions.file_wide && !in_executable {
            return Some("any program may load this library".into());
        }
        if conditions.seccomp_sees_uretprobe {
            let filter = if conditions.seccomp_filtered {
                Some("the process has a seccomp filter".to_owned())
            } else if conditions.file_wide {
                Some("a process may have a seccomp filter".to_owned())
            } else {
                self.any(FILTERS)
                    .map(|name| format!("the process can install a seccomp filter with {name}"))
            };
            if let Some(filter) = filter {
                return Some(format!("{filter}, which on this kernel sees uretprobes"));
            }
        }
        // A uretprobe hit on a higher stack makes the kernel drop the returns pending on the lower
        // (`cleanup_return_instances` in kernel/events/uprobes.c).
        if self.uses.contains(ALTERNATE_STACK) {
            return Some("the process uses sigaltstack".into());
        }
        if self.uses.contains(CANCEL_TYPE) {
            return Some("the process may cancel threads asynchronously".into());
        }
        if self.any(THROWING_HANDLERS).is_some() {
            return Some("the process throws exceptions from signal handlers".into());
        }
        self.any(TIMERS)?;
        let name = self
            .any(known::FIBER_SWITCHES)
            .or(self.any(known::STACK_WALKS))?;
        Some(format!("the process may call {name} from a timer signal"))
    }
}
