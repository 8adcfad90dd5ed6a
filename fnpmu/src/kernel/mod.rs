//! The only user of aya and of `unsafe`.
