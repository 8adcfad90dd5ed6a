//! Packing and rotation, on a model of a PMU whose counters the test can take away.

use std::cell::Cell;
use std::convert::Infallible;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use fnpmu_common::EventIndex;
use proptest::prelude::*;

use crate::kernel::counter::CounterListener;
use crate::kernel::counter::packing::{pack, union};
use crate::kernel::counter::rotation::{EventSwitch, Rotation};

fn packed(sets: &[u8], fits: impl Fn(u8) -> bool) -> Vec<u8> {
    pack(sets, |mask| Ok::<_, Infallible>(fits(mask))).unwrap()
}

fn singles(count: usize) -> Vec<u8> {
    EventIndex::all().take(count).map(EventIndex::bit).collect()
}

#[test]
fn packing_keeps_sets_whole_and_spare_counters_busy() {
    let room = |counters| move |mask: u8| mask.count_ones() <= counters;
    assert_eq!(packed(&[0b11, 0b100], room(3)), [0b111]);
    assert_eq!(packed(&[0b11, 0b1100], room(3)), [0b11, 0b1100]);
    assert_eq!(packed(&singles(8), room(6)), [0b0011_1111, 0b1100_1111]);
    assert_eq!(packed(&[0b111], room(2)), [0b011, 0b101]);
    assert_eq!(packed(&[0b11], room(0)), [0; 0]);

    // Events 0 and 1 have fixed counters, and the rest share two.
    let fixed = |mask: u8| (mask >> 2).count_ones() <= 2;
    assert_eq!(
        packed(&[0b11, 0b1100, 0b11_0000], fixed),
        [0b1111, 0b11_0011]
    );
}

proptest! {
    #![proptest_config(crate::seeded::config(256))]

    /// Another tool can come and go between trials, so their answers need not agree.
    #[test]
    fn packing_covers_what_fits_whatever_the_trials_say(
        set_of_event in prop::collection::vec(0..5usize, 0..=8),
        answers in prop::collection::vec(any::<bool>(), 256),
    ) {
        let mut sets = vec![0u8; 5];
        for (index, set) in set_of_event.into_iter().enumerate() {
            sets[set] |= EventIndex(index).bit();
        }
        sets.retain(|&set| set != 0);
        let fits = |mask: u8| answers[usize::from(mask)];
        let turns = packed(&sets, fits);

        prop_assert!(turns.iter().all(|&turn| fits(turn) && turn & !union(&sets) == 0));
        for set in sets {
            if fits(set) {
                prop_assert!(turns.iter().all(|turn| [0, set].contains(&(turn & set))));
            }
            for index in EventIndex::in_mask(set).filter(|index| fits(set) || fits(index.bit())) {
                prop_assert!(union(&turns) & index.bit() != 0);
            }
        }
    }
}

/// Like the kernel, it gives counters to the oldest pinned events and evicts the rest for good.
#[derive(Default)]
struct Pmu {
    counters: Cell<usize>,
    active: Cell<u8>,
    /// What BPF has been told.
    trusted: Cell<u8>,
    switches: Cell<u32>,
    /// What it takes to switch one event on every CPU.
    switch_time: Duration,
}

impl Pmu {
    fn resize(&self, counters: usize) {
        self.counters.set(counters);
        let kept = EventIndex::in_mask(self.active.get()).take(counters);
        self.active.set(EventIndex::mask(kept));
    }
}

impl EventSwitch for Pmu {
    fn set_enabled(&self, mask: u8, enabled: bool) -> Result<()> {
        assert_eq!(mask & self.trusted.get(), 0, "switched under BPF's feet");
        self.switches.set(self.switches.get() + mask.count_ones());
        let active = self.active.get();
        self.active.set(if enabled {
            active | mask
        } else {
            active & !mask
        });
        let wanted = self.active.get().count_ones() as usize;
        assert!(wanted <= self.counters.get(), "overfilled the PMU");
        Ok(())
    }

    fn evicted(&self, mask: u8) -> u8 {
        mask & !self.active.get()
    }

    fn have_room(&self, mask: u8) -> Result<bool> {
        Ok((mask.count_ones() + self.active.get().count_ones()) as usize <= self.counters.get())
    }

    fn lasted(&self) -> Duration {
        self.spent()
    }

    fn spent(&self) -> Duration {
        self.switch_time * self.switches.get()
    }
}

impl CounterListener for &Pmu {
    fn stop(&mut self, mask: u8) -> Result<()> {
        self.trusted.set(self.trusted.get() & !mask);
        Ok(())
    }

    fn start(&mut self, mask: u8) -> Result<()> {
        assert_eq!(self.evicted(mask), 0, "started before it ran");
        self.trusted.set(self.trusted.get() | mask);
        Ok(())
    }

    fn install(&mut self, _: EventIndex, _: u32, _: BorrowedFd<'_>) -> Result<()> {
        unreachable!("rotation opens nothing")
    }
}

struct Run {
    pmu: Pmu,
    rotation: Rotation,
    now: Instant,
}

impl Run {
    fn new(sets: Vec<u8>, counters: usize) -> Self {
        let pmu = Pmu {
            counters: counters.into(),
            ..Pmu::default()
        };
        let rotation = Rotation::start(sets, &pmu).unwrap();
        pmu.trusted.set(rotation.running());
        Self {
            pmu,
            rotation,
            now: Instant::now(),
        }
    }

    /// The events that ran at each step, and for how long.
    fn pass(&mut self, milliseconds: u64) -> Vec<(u8, Duration)> {
        let end = self.now + Duration::from_millis(milliseconds);
        let mut steps = Vec::new();
        while self.now < end {
            self.rotation.check(&self.pmu, &mut &self.pmu).unwrap();
            let due = self
                .rotation
                .advance(self.now, &self.pmu, &mut &self.pmu)
                .unwrap();
            assert_eq!(self.rotation.running(), self.pmu.active.get());
            assert_eq!(self.rotation.running(), self.pmu.trusted.get());
            let wait = due.map_or(Duration::from_secs(1), |due| due - self.now);
            assert!(!wait.is_zero());
            steps.push((self.rotation.running(), wait));
            self.now += wait;
        }
        steps
    }
}

#[test]
fn events_that_fit_are_never_touched() {
    let mut run = Run::new(singles(4), 4);
    let before = run.pmu.switches.get();
    assert!(run.pass(200_000).iter().all(|(mask, _)| *mask == 0b1111));
    assert_eq!(run.pmu.switches.get(), before);
    assert_eq!(run.rotation.rotating() | run.rotation.lost(), 0);
}

#[test]
fn turns_start_short_then_level_off_with_jitter() {
    let mut run = Run::new(singles(8), 6);
    assert_eq!(run.rotation.rotating(), 0b1111_0000);
    assert_eq!(
        run.pass(10).iter().fold(0, |all, (mask, _)| all | mask),
        0xff
    );

    run.pass(1_000);
    let steps = run.pass(10_000);
    assert!(steps.windows(2).all(|pair| pair[0].0 | pair[1].0 == 0xff));
    assert!(
        steps
            .iter()
            .all(|(mask, wait)| mask & 0b1111 == 0b1111 && (75..=125).contains(&wait.as_millis()))
    );
    assert!(steps.iter().any(|(_, wait)| *wait != steps[0].1));
}

/// As on 192 CPUs, where each switch interrupts every one of them.
#[test]
fn dear_turns_get_long_enough_for_the_budget() {
    let mut run = Run::new(singles(6), 5);
    (run.pmu.switch_time, run.rotation.budget) = (Duration::from_millis(1), Some(0.01));
    let first = run.pass(20);
    assert_eq!(first.iter().fold(0, |all, (mask, _)| all | mask), 0b11_1111);
    assert!(
        first[1].1 > Duration::from_millis(5),
        "dated from before the switching"
    );
    let before = run.pmu.spent();
    run.pass(60_000);
    let share = (run.pmu.spent() - before).as_secs_f64() / 60.0;
    assert!((0.001..0.003).contains(&share), "{share}");
}

#[test]
fn a_taken_counter_is_shared_out_and_won_back() {
    let mut run = Run::new(singles(3), 3);
    run.pass(5_000);
    run.pmu.resize(2);
    run.pass(1);
    assert_eq!((run.rotation.lost(), run.rotation.rotating()), (0, 0b110));

    run.pmu.resize(0);
    run.pass(3_000);
    assert_eq!((run.rotation.lost(), run.rotation.running()), (0b111, 0));

    run.pmu.resize(3);
    run.pass(5_000);
    assert_eq!((run.rotation.lost(), run.rotation.rotating()), (0, 0));
    assert_eq!(run.rotation.running(), 0b111);
}

#[test]
fn a_pmu_that_stays_full_is_tried_ever_more_rarely() {
    let mut run = Run::new(singles(2), 0);
    let waits: Vec<u64> = run
        .pass(190_000)
        .iter()
        .map(|(_, wait)| wait.as_secs())
        .collect();
    assert_eq!(waits, [1, 2, 4, 8, 16, 32, 64, 64]);
}
