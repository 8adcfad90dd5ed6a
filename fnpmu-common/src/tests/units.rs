//! Histogram buckets, jump conditions and torn rows.

use zerocopy::FromZeros;

use crate::histogram::bucket;
use crate::{BUCKETS, Cookie, Epilogue, FunctionId, Probe, Row, Site, bucket_floor_ns};

#[test]
fn each_bucket_runs_from_its_floor_to_the_next() {
    assert_eq!((bucket(0), bucket(u64::MAX)), (0, BUCKETS - 1));
    for index in 1..BUCKETS {
        let floor = bucket_floor_ns(index);
        assert_eq!((bucket(floor - 1), bucket(floor)), (index - 1, index));
    }
}

#[test]
fn a_bucket_is_at_most_a_quarter_of_its_floor_wide() {
    for index in 4..BUCKETS - 1 {
        let floor = bucket_floor_ns(index);
        assert!(bucket_floor_ns(index + 1) - floor <= floor / 4);
    }
}

#[test]
fn a_conditional_exit_is_taken_as_after_a_comparison() {
    let jump = |condition| Epilogue {
        condition,
        if_holds: 7,
        otherwise: Epilogue::GOES_ON,
        ..Epilogue::default()
    };
    for (a, b) in (0..=255u8).flat_map(|a| [0, 1, 77, 127, 128, 255u8].map(|b| (a, b))) {
        let (signed_a, signed_b) = (a as i8, b as i8);
        let (difference, overflow) = signed_a.overflowing_sub(signed_b);
        let (sign, parity) = (difference < 0, difference.count_ones() % 2 == 0);
        let flags = [
            (0, a < b),
            (2, parity),
            (6, a == b),
            (7, sign),
            (11, overflow),
        ];
        // Interrupts are enabled, and bit 1 is always set.
        let rflags = flags
            .iter()
            .fold(0x202, |all, &(bit, set)| all | u64::from(set) << bit);
        // jo, jb, je, jbe, js, jp, jl and jle. Each is followed by its opposite.
        let tests = [
            overflow,
            a < b,
            a == b,
            a <= b,
            sign,
            parity,
            signed_a < signed_b,
            signed_a <= signed_b,
        ];
        for (code, taken) in (0..).step_by(2).zip(tests) {
            assert_eq!(jump(code).remaining(rflags), taken.then_some(7));
            assert_eq!(jump(code + 1).remaining(rflags), (!taken).then_some(7));
        }
        assert_eq!(Epilogue::default().remaining(rflags), Some(0));
    }
}

#[test]
fn a_row_with_any_one_word_ahead_is_inconsistent() {
    let row = Row::new_zeroed();
    assert!(row.is_consistent());
    for word in row.sums() {
        word.add(1);
        assert!(!row.is_consistent());
        word.sub(1);
    }
    row.histogram[3].set(1);
    assert!(!row.is_consistent());
}

#[test]
fn a_cookie_and_its_site_give_back_the_probe() {
    let probe = Probe::new(FunctionId(FunctionId::LIMIT - 1)).marker(31);
    let probe = probe.moved_past(20).tagged(15).for_process((1 << 22) - 1);
    let cookie = Cookie::new(probe, Site::LIMIT - 1);
    assert_eq!(cookie.site_index(), Site::LIMIT - 1);
    assert_eq!(cookie.probe(&Site::new(probe, Epilogue::default())), probe);
    assert_eq!(probe.moved(), 20);
}

#[test]
fn a_row_fits_an_allocation_of_one_kibibyte_and_a_thread_one_of_two() {
    // The kernel adds an `htab_elem` and the allocator's list node (kernel/bpf/memalloc.c).
    assert!(size_of::<crate::RowKey>() + size_of::<Row>() + 48 + 8 <= 1024);
    assert!(size_of::<crate::Thread>() + 16 + 48 + 8 <= 2048);
}

#[test]
fn both_counts_of_a_pair_outlast_their_wrapping() {
    let (word, mut counts) = (crate::Word::default(), [0; 2]);
    for _ in 0..5 {
        word.add(crate::pair(3 << 30, (3 << 30) + 1));
        counts = crate::unpair(&word, counts);
    }
    assert_eq!(counts, [15 << 30, (15 << 30) + 5]);
}
