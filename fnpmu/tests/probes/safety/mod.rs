//! Programs that a careless probe would break or miscount.

pub mod hazard;
mod killed;
mod shapes;
mod stacks;
pub mod unwinding;
