//! What a probe hit costs.

/// The nanoseconds of one hit, by how the kernel handles it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HitCosts {
    pub emulated: u64,
    pub stepped: u64,
    pub uretprobe: u64,
}

impl HitCosts {
    /// The costs on the machine in `docs/performance.md`, for a user who may not calibrate.
    pub const TYPICAL: Self = Self {
        emulated: 700,
        stepped: 5700,
        uretprobe: 600,
    };
}
