//! [`Kernel`] and [`Hit`] on the simulated machine.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::LazyLock;

use zerocopy::FromZeros;

use super::machine::{Machine, task};
use super::script::{IDS, MARKER_SET, MARKERS, Room, pair};
use crate::{
    Clock, Control, DeepKey, Epilogue, EventIndex, Frame, FunctionId, FunctionState, Goroutine,
    GoroutineKey, Hit, Kernel, Map as _, Probe, Reading, RegionKey, RegionStack, Row, RowKey,
    SlowKey, Slowest, SuspendedKey, Thread, Window, Word, subprog,
};

pub const PID: u32 = 77;

/// Values are leaked, as the kernel's outlive any program that has found them.
pub struct Map<K, V: 'static> {
    pub values: RefCell<HashMap<K, &'static V>>,
    pub refusals: Cell<u64>,
    room: usize,
}

pub struct Maps {
    pub control: Control,
    pub window: Window,
    pub functions: [FunctionState; IDS as usize],
    pub threads: Map<u64, Thread>,
    pub goroutines: Map<GoroutineKey, Goroutine>,
    pub fibers: Map<GoroutineKey, crate::Fiber>,
    pub deep_frames: Map<DeepKey, Frame>,
    pub suspended: Map<SuspendedKey, Frame>,
    pub rows: Map<RowKey, Row>,
    pub region_stacks: Map<RegionKey, RegionStack>,
    pub slowest: Map<SlowKey, Slowest>,
    /// Calls that had no row, by function.
    pub lost: [Word; IDS as usize],
    /// The drops that the accounting has passed on for logging, by reason.
    serial: Word,
}

impl<K: Copy + Eq + Hash, V: FromZeros> Map<K, V> {
    fn new(room: usize) -> Self {
        Self {
            values: RefCell::default(),
            refusals: Cell::new(0),
            room,
        }
    }

    fn store(&self, key: K, value: V) -> Option<&'static V> {
        let mut values = self.values.borrow_mut();
        if values.len() >= self.room && !values.contains_key(&key) {
            self.refusals.set(self.refusals.get() + 1);
            return None;
        }
        let value = &*Box::leak(Box::new(value));
        values.insert(key, value);
        Some(value)
    }

    pub fn is_empty(&self) -> bool {
        self.values.borrow().is_empty()
    }
}

impl<K: Copy + Eq + Hash, V: FromZeros> crate::Map<K, V> for Map<K, V> {
    fn find(&self, key: K) -> Option<&'static V> {
        self.values.borrow().get(&key).copied()
    }

    fn create(&self, key: K) -> Option<&'static V> {
        self.store(key, V::new_zeroed())
    }

    fn remove(&self, key: K) {
        self.values.borrow_mut().remove(&key);
    }
}

impl Maps {
    pub fn new(room: Room) -> Self {
        Self {
            control: Control::default(),
            window: Window::default(),
            functions: Default::default(),
            threads: Map::new(room.threads),
            goroutines: Map::new(room.goroutines),
            fibers: Map::new(usize::MAX),
            deep_frames: Map::new(room.deep_frames),
            suspended: Map::new(room.suspended),
            rows: Map::new(room.rows),
            region_stacks: Map::new(usize::MAX),
            slowest: Map::new(usize::MAX),
            lost: Default::default(),
            serial: Word::default(),
        }
    }

    /// How often there was no room for an open call.
    pub fn refused_entries(&self) -> u64 {
        self.threads.refusals.get()
            + self.goroutines.refusals.get()
            + self.deep_frames.refusals.get()
    }

    pub fn next_epoch(&self) -> u64 {
        self.control.epoch.add(1);
        self.control.epoch.get()
    }
}

/// Odd functions can jump to any later one.
pub fn can_tail_call(caller: u32, callee: u32) -> bool {
    caller % 2 == 1 && caller < callee
}

/// Their numbers are far apart, to use all of the bits for them.
pub fn marker_probe(marker: u32) -> Probe {
    Probe::new(FunctionId(MARKER_SET)).marker(marker as usize * (Probe::MARKERS - 1))
}

impl Kernel for &'static Machine {
    fn events(self) -> usize {
        self.events
    }

    fn control(self) -> Option<&'static Control> {
        Some(&self.maps.control)
    }

    fn window(self) -> Option<&'static Window> {
        Some(&self.maps.window)
    }

    fn function_state(self, function: FunctionId) -> Option<&'static FunctionState> {
        self.maps.functions.get(function.0 as usize)
    }

    /// The simulated daemon asks for no histograms.
    fn bin_event(self, _: FunctionId, _: EventIndex, _: u64) {
        unreachable!()
    }

    fn add(self, word: &Word, amount: u64) {
        word.add(amount);
    }

    /// Through any number of jumps.
    fn tail_calls(self, caller: Probe, callee: Probe) -> bool {
        can_tail_call(caller.function().0, callee.function().0)
    }

    fn is_unselected(self, _thread: u64) -> bool {
        false
    }

    fn now_ns(self) -> u64 {
        self.pass(None);
        let mut state = self.state.borrow_mut();
        state.seen_ns = state.now_ns;
        state.now_ns
    }

    fn cpu(self) -> u64 {
        self.cpu.get() as u64
    }

    fn counts_switches(self) -> bool {
        true
    }

    fn switches(self) -> u64 {
        self.state.borrow().switches[self.current_thread().unwrap()]
    }

    fn counter(self, event: EventIndex) -> Option<u64> {
        let works = self.pass(Some(event.0));
        works.then(|| self.state.borrow().counters[self.cpu.get()][event])
    }

    fn serial(self) -> u64 {
        self.maps.serial.add(1);
        self.maps.serial.get()
    }

    fn task(self) -> u64 {
        task(self.current_thread())
    }

    fn ids(self) -> (u32, u32) {
        (
            PID,
            self.state.borrow().tids[self.current_thread().unwrap()],
        )
    }

    fn name(self, name: &Cell<[u8; 16]>) {
        name.set(*b"simulated thread");
    }

    fn return_address(self, link: u64) -> u64 {
        link
    }

    fn return_address_at(self, sp: u64) -> Option<u64> {
        Some(*self.state.borrow().return_addresses.get(&sp).unwrap_or(&1))
    }

    fn thread(self, task: u64) -> Option<&'static Thread> {
        self.maps.threads.find(task)
    }

    fn create_thread(self, task: u64) -> Option<&'static Thread> {
        self.maps.threads.create(task)
    }

    fn remove_thread(self, task: u64) {
        self.maps.threads.remove(task);
    }

    fn goroutines(self) -> &'static impl crate::Map<GoroutineKey, Goroutine> {
        &self.maps.goroutines
    }

    fn fibers(self) -> &'static impl crate::Map<GoroutineKey, crate::Fiber> {
        &self.maps.fibers
    }

    fn deep_frames(self) -> &'static impl crate::Map<DeepKey, Frame> {
        &self.maps.deep_frames
    }

    fn suspended(self) -> &'static impl crate::Map<SuspendedKey, Frame> {
        &self.maps.suspended
    }

    fn rows(self) -> &'static impl crate::Map<RowKey, Row> {
        &self.maps.rows
    }

    fn region_stacks(self) -> &'static impl crate::Map<RegionKey, RegionStack> {
        &self.maps.region_stacks
    }

    fn slowest(self) -> &'static impl crate::Map<SlowKey, Slowest> {
        &self.maps.slowest
    }

    fn pair(self, key: u32) -> Option<FunctionId> {
        (0..MARKERS)
            .flat_map(|from| (0..MARKERS).map(move |to| (from, to)))
            .find(|&(from, to)| marker_probe(from).pair_key(marker_probe(to)) == key)
            .map(|(from, to)| FunctionId(pair(from, to)))
    }

    fn count_lost(self, function: FunctionId) {
        self.maps.lost[function.0 as usize].add(1);
    }

    fn repeat(self, limit: u32, step: impl FnMut(u32) -> bool) {
        let _ = (0..limit).all(step);
    }

    fn barrier(self) {
        self.pass(None);
    }

    fn opaque(self, value: u64) -> u64 {
        value
    }

    fn read_clock(self, clock: &Clock, reading: &mut Reading) {
        subprog::read_clock(self, clock, reading);
        let state = &mut *self.state.borrow_mut();
        state.first_reading_ns.get_or_insert(state.seen_ns);
    }
}

#[derive(Clone, Copy)]
pub struct Registers {
    pub probe: Probe,
    pub sp: u64,
    pub return_address: u64,
    pub goroutine: u64,
}

impl Hit for Registers {
    fn probe(self) -> Probe {
        self.probe
    }

    fn epilogue(self) -> &'static Epilogue {
        static NONE: LazyLock<Epilogue> = LazyLock::new(Epilogue::default);
        &NONE
    }

    /// Every probe of a function stands for one instruction.
    fn address(self) -> u64 {
        0x1000 + u64::from(self.probe.function().0)
    }

    fn register_hash(self) -> u64 {
        self.sp ^ self.return_address << 32
    }

    fn sp(self) -> Option<u64> {
        Some(self.sp)
    }

    fn link(self) -> u64 {
        self.return_address
    }

    fn goroutine(self) -> u64 {
        self.goroutine
    }

    fn rflags(self) -> u64 {
        0
    }
}
