//! ELF files, their debug information and the names of their functions.

mod address;

pub use address::{FileOffset, LinkAddress, RuntimeAddress};
