//! fnpmu measured on its own code: `demo`, `validate`, `overhead` and the probe of `doctor`.

mod check;
pub mod demo;
pub mod overhead;
mod trial;
pub mod validate;
pub mod workload;

pub use trial::Trial;
