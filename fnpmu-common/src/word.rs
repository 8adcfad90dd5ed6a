//! The unit of shared state.

use core::cell::Cell;

shared! {
    /// A 64-bit value in a map. Arithmetic wraps, since counters and offsets do.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Word(Cell<u64>);

    /// A depth or a flag, in 16 bits.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Short(Cell<u16>);
}

impl Short {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.get().into()
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.set(value as u16);
    }

    #[inline(always)]
    pub fn replace(&self, value: u64) -> u64 {
        self.0.replace(value as u16).into()
    }
}

impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.get()
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.set(value);
    }

    #[inline(always)]
    pub fn replace(&self, value: u64) -> u64 {
        self.0.replace(value)
    }

    /// The addition is not atomic: every word has one writer at a time.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline(always)]
    pub fn sub(&self, amount: u64) {
        self.set(self.get().wrapping_sub(amount));
    }
}
