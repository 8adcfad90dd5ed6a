//! Programs that a careless probe would break or miscount.

pub mod copying;
mod edges;
pub mod hazard;
mod killed;
mod return_addresses;
mod shapes;
mod stacks;
pub mod unwinding;
