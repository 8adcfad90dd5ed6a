//! Decisions that depend on the rest of the process.

use super::fixture::{Built, Plans, system_library};
use crate::code::{Conditions, ObjectIndex};

const FILE_WIDE: Conditions = Conditions {
    file_wide: true,
    ..USUAL
};
const AFFECTED_KERNEL: Conditions = Conditions {
    seccomp_sees_uretprobe: true,
    ..USUAL
};
const USUAL: Conditions = Conditions {
    choice: crate::code::ExitChoice::Auto,
    file_wide: false,
    seccomp_sees_uretprobe: false,
    seccomp_filtered: false,
};

fn library(flags: &str) -> Built {
    Built::new("cc", &format!("-O2 -shared -fPIC {flags}"), "library.c")
}

fn user(library: &Built, flags: &str) -> Built {
    let library = library.path.display();
    Built::new(
        "cc",
        &format!("-O2 -w -Wl,--no-as-needed {library} {flags}"),
        "user.c",
    )
}

fn process(flags: &str, conditions: Conditions) -> Plans {
    let library = library("");
    let libc = system_library("cc", "libc.so.6");
    Plans::new(
        &[&user(&library, flags).path, &library.path, &libc],
        conditions,
    )
}

#[test]
fn calls_are_followed_into_libraries() {
    let mut plans = process("", USUAL);
    plans.assert_uretprobe(&["calls_library_leaf", "compares"]);
    assert_eq!(
        plans.objection("calls_library_callback"),
        "calls a function pointer through library_callback"
    );
    // The loader sets this pointer, but the program may change it.
    assert_eq!(plans.objection("calls_pointer"), "calls a function pointer");
    let exits = plans.returns("tail_to_library");
    assert!(
        matches!(&exits[..], [exit] if exit.borrowed && !exit.cut && exit.site.object == ObjectIndex(1))
    );
    assert_eq!(plans.probes("tail_to_library").tail_callees.len(), 1);
}

#[test]
fn file_wide_probes_trust_no_library() {
    let mut plans = process("", FILE_WIDE);
    plans.assert_uretprobe(&["leaf", "compares"]);
    assert_eq!(plans.objection("calls_library_leaf"), "calls library_leaf");
    assert!(plans.returns("tail_to_library")[0].cut);

    let library = library("");
    library.plans().assert_uretprobe(&["library_leaf"]);
    let mut plans = Plans::new(&[&library.path], FILE_WIDE);
    assert_eq!(
        plans.objection("library_leaf"),
        "any program may load this library"
    );
}

#[test]
fn every_definition_of_a_name_counts() {
    let (first, second) = (library(""), library("-DINTERPOSE"));
    let mut plans = Plans::new(&[&user(&first, "").path, &first.path, &second.path], USUAL);
    plans.assert_uretprobe(&["calls_library_leaf"]);
    assert_eq!(
        plans.objection("compares"),
        "calls a function pointer through memcmp"
    );
    assert!(plans.returns("tail_to_library")[0].cut);
}

#[test]
fn seccomp_matters_only_on_kernels_whose_filters_see_the_return() {
    let filtered = |conditions| Conditions {
        seccomp_filtered: true,
        ..conditions
    };
    process("-DUSES=prctl", filtered(USUAL)).assert_uretprobe(&["leaf"]);
    process("", AFFECTED_KERNEL).assert_uretprobe(&["leaf"]);
    for (flags, conditions, why) in [
        (
            "",
            filtered(AFFECTED_KERNEL),
            "the process has a seccomp filter",
        ),
        (
            "",
            Conditions {
                file_wide: true,
                ..AFFECTED_KERNEL
            },
            "a process may have a seccomp filter",
        ),
        (
            "-DUSES=prctl",
            AFFECTED_KERNEL,
            "the process can install a seccomp filter with prctl",
        ),
    ] {
        let objection = process(flags, conditions).objection("leaf");
        assert!(objection.starts_with(why), "{objection}");
    }
}

#[test]
fn signal_handlers_that_could_meet_a_uretprobe_veto_it() {
    for (flags, why) in [
        ("-DUSES=sigaltstack", "the process uses sigaltstack"),
        (
            "-DUSES=pthread_setcanceltype",
            "the process may cancel threads asynchronously",
        ),
        (
            "-DUSES=setitimer -DALSO_USES=backtrace",
            "the process may call backtrace from a timer signal",
        ),
        (
            "-DUSES=timer_create -DALSO_USES=swapcontext",
            "the process may call swapcontext from a timer signal",
        ),
    ] {
        assert_eq!(process(flags, USUAL).objection("leaf"), why);
    }
    for flags in [
        "-DUSES=setitimer",
        "-DUSES=backtrace",
        "-DUSES=pthread_cancel",
    ] {
        process(flags, USUAL).assert_uretprobe(&["leaf"]);
    }
}

#[test]
fn fibers_are_flagged_where_a_switch_cannot_be_ruled_out() {
    let mut plans = process("-DUSES=swapcontext", USUAL);
    assert_eq!(plans.objection("uses"), "calls swapcontext");
    assert!(plans.probes("calls_pointer").may_switch_fibers);
    assert!(!plans.probes("leaf").may_switch_fibers);
    assert!(!process("", USUAL).probes("calls_pointer").may_switch_fibers);
}

#[test]
fn glibc_functions_that_play_with_the_stack_get_no_uretprobe() {
    let mut plans = Plans::new(&[&system_library("cc", "libc.so.6")], USUAL);
    for name in [
        "dlsym",
        "dlopen",
        "setjmp",
        "_setjmp",
        "__sigsetjmp",
        "longjmp",
        "vfork",
        "fork",
        "clone",
        "getcontext",
        "setcontext",
        "swapcontext",
        "backtrace",
        "pthread_exit",
        "pthread_testcancel",
        "pthread_cond_wait",
        "read",
        "nanosleep",
        "qsort",
        "raise",
        "syscall",
    ] {
        let exit = plans.plan(name).map(|probes| probes.exit);
        assert_ne!(exit, Ok(crate::code::Exit::Uretprobe), "{name}");
    }
    let candidates = plans
        .planner
        .ifunc_candidates(ObjectIndex(0), plans.address("memmove"));
    assert!(candidates.len() > 1, "{candidates:?}");
}
