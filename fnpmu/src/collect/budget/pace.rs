//! How long a hot function's windows are, and how far apart.

const SHORTEST_NS: f64 = 0.5e6;
const LONGEST_NS: f64 = 100e6;
const LEAST_GAP_NS: f64 = 1e6;
/// The weight of the newest window in what is expected of the next.
const SMOOTHING: f64 = 0.15;

/// Running averages of a function's windows.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// What its probes cost while they are on, in CPUs.
    pub load: f64,
    /// A window's other costs: attaching and detaching, and hits outside the window itself.
    fixed_ns: f64,
    /// How long the probes have had to stay on for calls to end.
    pub linger_ns: f64,
    pub windows: u32,
}

impl Pace {
    pub fn new(load: f64) -> Self {
        Self {
            load,
            fixed_ns: 0.3e6,
            linger_ns: 0.0,
            windows: 0,
        }
    }

    pub fn learn(&mut self, load: f64, fixed_ns: f64, linger_ns: f64) {
        self.windows += 1;
        let weight = SMOOTHING.max(1.0 / f64::from(self.windows + 1));
        self.load += weight * (load - self.load);
        self.fixed_ns += weight * (fixed_ns - self.fixed_ns);
        self.linger_ns += weight * (linger_ns - self.linger_ns);
    }

    /// The length of the next window. Many short windows follow a changing load best, so a window
    /// is only as long as makes its calls cost as much as its fixed cost.
    pub fn window_ns(&self) -> f64 {
        (self.fixed_ns / self.load.max(1e-9)).clamp(SHORTEST_NS, LONGEST_NS)
    }

    pub fn cost_ns(&self) -> f64 {
        self.fixed_ns + self.load * self.window_ns()
    }

    /// The gap at which windows cost `share` of a CPU. `uniform` is uniform from 0 to 1: gaps of
    /// random length cannot fall into step with a periodic load.
    pub fn gap_ns(&self, share: f64, uniform: f64) -> f64 {
        let gap_ns = self.cost_ns() / share - self.window_ns() - self.linger_ns;
        gap_ns.max(LEAST_GAP_NS) * (0.5 + uniform)
    }
}

/// Returns the indexes of the highest `loads`, without which the rest cost at most `room`.
pub fn hottest(loads: &[f64], room: f64) -> Vec<usize> {
    let mut order: Vec<usize> = (0..loads.len()).collect();
    order.sort_by(|a, b| loads[*a].total_cmp(&loads[*b]));
    let mut sum = 0.0;
    let fitting = order.iter().take_while(|index| {
        sum += loads[**index];
        sum <= room
    });
    let fitting = fitting.count();
    order.split_off(fitting)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quietest_functions_keep_their_probes() {
        assert_eq!(hottest(&[0.9, 0.001, 0.0, 0.003, 0.002], 0.004), [3, 0]);
        assert!(hottest(&[0.001, 0.002], 0.004).is_empty());
    }

    #[test]
    fn windows_cost_their_share_at_any_load() {
        for load in [0.02, 0.1, 1.0, 16.0] {
            let pace = Pace::new(load);
            let share = pace.cost_ns() / (pace.window_ns() + pace.gap_ns(0.005, 0.5));
            assert!((share / 0.005 - 1.0).abs() < 1e-9, "{load}: {share}");
        }
    }
}
