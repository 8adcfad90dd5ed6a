use super::fixture::{Built, Plans};
use crate::code::{Conditions, Exit, ExitChoice};

fn plans(choice: ExitChoice) -> Plans {
    Built::new("cc", "", "x86_64.s").plans_with(choice)
}

#[test]
fn the_entry_moves_only_where_that_is_equivalent() {
    let mut plans = plans(ExitChoice::Auto);
    for (name, expected) in [
        ("starts_with_push", "0 push Emulated"),
        ("endbr_then_push", "2 push Emulated"),
        ("test_then_branch", "1 je Emulated"),
        ("memory_then_push", "0 mov Stepped"),
        ("stack_then_push", "0 sub Stepped"),
        ("divide_then_push", "0 xor Stepped"),
        ("target_then_push", "0 xor Stepped"),
        ("move_then_call", "1 call Emulated"),
        ("starts_with_call", "0 call Emulated"),
        ("move_then_tail", "0 mov Stepped"),
        ("far_push", "0 inc Stepped"),
        ("shares_code", "0 mov Stepped"),
        ("thread_local", "0 mov Stepped"),
        ("main", "0 ret Stepped"),
        ("only_jump", "0 jmp Emulated"),
    ] {
        assert_eq!(plans.entry(name), expected, "{name}");
    }
}

#[test]
fn instructions_that_the_kernel_gets_wrong_are_never_probed() {
    let mut plans = plans(ExitChoice::Auto);
    for name in [
        "vex_register",
        "evex_register",
        "three_byte_opcode",
        "exchange_r8",
        "long_nop",
    ] {
        assert_eq!(plans.entry(name), "1 mov Stepped", "{name}");
    }
    for name in [
        "vex_memory",
        "starts_with_lock",
        "starts_with_pause",
        "starts_with_segment",
        "starts_with_string",
    ] {
        assert_eq!(plans.skip(name), "unsafe_entry", "{name}");
    }
}

#[test]
fn exits_are_found_and_labelled() {
    let mut plans = plans(ExitChoice::Ret);
    for (name, expected) in [
        ("main", &["main ret"][..]),
        ("only_jump", &["main ret borrowed"]),
        ("enters_shared_code", &["shares_code ret borrowed"]),
        ("runs_on", &["is_run_into ret borrowed"]),
        ("skips_lock", &["skips_lock ret"]),
        ("data_after_code", &["data_after_code ret"]),
        ("unknown_jump_in_frame", &["unknown_jump_in_frame ret"; 2]),
        (
            "conditional_tail",
            &["conditional_tail jg cut", "conditional_tail ret"],
        ),
        (
            "tail_through_table",
            &["tail_through_table jmp cut", "tail_through_table ret"],
        ),
        ("returns_by_thunk", &["returns_by_thunk jmp"]),
        ("tail_by_thunk", &["tail_by_thunk jmp cut"]),
        ("unsized_with_unwind_data", &["? ret"]),
    ] {
        let exits = plans
            .exits(name)
            .join(", ")
            .replace("unsized_with_unwind_data", "?");
        assert_eq!(exits, expected.join(", "), "{name}");
    }
    let conditions: Vec<_> = plans
        .returns("conditional_tail")
        .iter()
        .map(|exit| exit.condition)
        .collect();
    assert_eq!(conditions, [Some(0xf), None]);
    assert_eq!(
        plans.probes("runs_on").tail_callees[0].1,
        plans.address("is_run_into")
    );
}

#[test]
fn doubtful_functions_are_skipped_whatever_the_choice() {
    for choice in [ExitChoice::Auto, ExitChoice::Uretprobe] {
        let mut plans = plans(choice);
        for (name, kind) in [
            ("jumps_inside_instruction", "undecodable"),
            ("unknown_jump", "unknown_jump"),
            ("hands_out_label", "unknown_jump"),
            ("unknown_jump_and_data", "unknown_jump"),
            ("switches_stack", "stack_switch"),
            ("pops_return_address", "stack_switch"),
            ("retpoline", "stack_switch"),
            ("unsized", "no_bounds"),
        ] {
            assert_eq!(plans.skip(name), kind, "{name}");
        }
    }
    assert_eq!(plans(ExitChoice::Auto).skip("hinted_tail"), "unsafe_exit");
}

#[test]
fn no_probe_goes_on_a_call_where_a_thread_may_have_a_shadow_stack() {
    let conditions = Conditions {
        shadow_stack: true,
        ..Conditions::default()
    };
    let mut plans = Plans::new(&[&Built::new("cc", "", "x86_64.s").path], conditions);
    assert_eq!(plans.entry("move_then_call"), "0 mov Stepped");
    let skip = plans.plan("starts_with_call").unwrap_err();
    assert!(skip.reason.contains("shadow stack"), "{skip:?}");
}

#[test]
fn asking_for_a_uretprobe_spares_loops_and_entry_points() {
    let mut plans = plans(ExitChoice::Uretprobe);
    assert_eq!(plans.probes("main").exit, Exit::Uretprobe);
    assert!(plans.probes("loops").entry.loops);
    for (name, why) in [
        ("loops", "jumps back to its start"),
        ("_start", "has no caller"),
    ] {
        let probes = plans.probes(name);
        assert_ne!(probes.exit, Exit::Uretprobe);
        assert_eq!(probes.why, why);
    }
}
