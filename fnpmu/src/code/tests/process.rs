//! Decisions that depend on the rest of the process.

use super::fixture::{Built, Plans, system_library};
use crate::code::{Conditions, ExitChoice, ObjectIndex};

fn library() -> Built {
    Built::new("cc", "-O2 -shared -fPIC", "library.c")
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
    let library = library();
    let libc = system_library("cc", "libc.so.6");
    Plans::new(
        &[&user(&library, flags).path, &library.path, &libc],
        conditions,
    )
}

#[test]
fn tail_calls_are_followed_into_libraries() {
    let mut plans = process("", Conditions::default());
    let exits = plans.returns("tail_to_library");
    assert!(
        matches!(&exits[..], [exit] if exit.borrowed && !exit.cut && exit.site.object == ObjectIndex(1))
    );
    assert_eq!(plans.probes("tail_to_library").tail_callees.len(), 1);
}

#[test]
fn file_wide_probes_trust_no_library() {
    let conditions = Conditions {
        file_wide: true,
        ..Conditions::default()
    };
    assert!(process("", conditions).returns("tail_to_library")[0].cut);
}

#[test]
fn a_tail_call_to_a_name_with_two_definitions_is_cut() {
    let (first, second) = (library(), library());
    let user = user(&first, "");
    let mut plans = Plans::new(
        &[&user.path, &first.path, &second.path],
        Conditions::default(),
    );
    assert!(plans.returns("tail_to_library")[0].cut);
}

#[test]
fn a_uretprobe_is_refused_where_seccomp_would_kill_the_process() {
    let conditions = Conditions {
        seccomp_kills_uretprobe: true,
        ..Conditions::default()
    };
    let mut plans = process("", conditions);
    assert_eq!(plans.exits("leaf"), ["leaf ret"]);
    plans.choice = ExitChoice::Uretprobe;
    assert_eq!(plans.skip("leaf"), "uretprobe_under_seccomp");
}

#[test]
fn switches_of_fibers_are_probed_only_in_a_process_that_makes_them() {
    let fibers = process("-DUSES=swapcontext", Conditions::default())
        .planner
        .fibers();
    assert_eq!((fibers.switches.len(), fibers.has_unfollowed), (2, false));
    for flags in ["", "-DUSES=setcontext -Duses=ASYNC_start_job"] {
        let fibers = process(flags, Conditions::default()).planner.fibers();
        assert_eq!(fibers, Default::default(), "{flags}");
    }
}

#[test]
fn an_ifunc_of_glibc_has_several_candidates() {
    let libc = system_library("cc", "libc.so.6");
    let mut plans = Plans::new(&[&libc], Conditions::default());
    let candidates = plans
        .planner
        .ifunc_candidates(ObjectIndex(0), plans.address("memmove"));
    assert!(candidates.len() > 1, "{candidates:?}");
}
