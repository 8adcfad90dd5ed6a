//! The only user of aya and of `unsafe`.

pub mod counter;
