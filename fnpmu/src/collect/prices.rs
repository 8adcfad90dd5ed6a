//! Measures the prices that a tight loop of probed calls does not show: those of a cold probe, and
//! of the switch hook.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use fnpmu_common::OverheadMeter;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use super::calibrate::median;
use crate::kernel::{
    CALIBRATION_FUNCTIONS, CalibrationFunction, Prices, Prober, SwitchPrices,
    within_calibration_call,
};
use crate::model::HitCosts;

const COLD_ROUNDS: usize = 11;
/// Each round times some switches, and then some reference work. The median round is taken.
const SWITCH_ROUNDS: usize = 41;
const ROUND_TRIPS: u32 = 4;
/// The hook is never taken to be free, though noise can make it look so.
const LEAST_SWITCH_NS: f64 = 20.0;

/// How long a context switch takes, as a multiple of some work that does not switch. A machine's
/// speed drifts by more than the hook costs, and this ratio does not.
#[derive(Clone, Copy)]
struct SwitchTime {
    ratio: f64,
    reference_ns: f64,
}

impl SwitchTime {
    fn more_than_ns(self, other: Self) -> f64 {
        (self.ratio - other.ratio) * self.reference_ns
    }
}

/// Completes the prices, while the calibration's probes are attached. `hook_ns` is the price of the
/// switch hook for a stranger, if that is known.
pub fn measure(hit: HitCosts, prober: &Prober, hook_ns: Option<u64>) -> Result<Prices> {
    // One pair of threads takes all the times. Two pairs differ by more than the hook costs.
    let prober_of_partner = prober.clone();
    let [unhooked, stranger, between_calls, in_call] = with_partner(move |mut partner| {
        let stranger = partner.time()?;
        within_calibration_call(|| {});
        let between_calls = partner.time()?;
        let (send, receive) = mpsc::channel();
        within_calibration_call(move || _ = send.send((partner.time(), partner)));
        let (in_call, mut partner) = receive.recv()?;
        prober_of_partner.hook_switches(false)?;
        Ok([partner.time()?, stranger, between_calls, in_call?])
    })?;
    // Each case does the work of the one before it, and more.
    let more_ns = |time: SwitchTime| time.more_than_ns(stranger).max(0.0);
    let measured_ns = stranger.more_than_ns(unhooked).max(LEAST_SWITCH_NS);
    let stranger = hook_ns.map_or(measured_ns, |ns| ns as f64);
    let [between_calls, in_call] = [between_calls, in_call].map(|it| stranger + more_ns(it));
    let switch = SwitchPrices {
        stranger: stranger as u64,
        between_calls: between_calls as u64,
        in_call: in_call.max(between_calls) as u64,
    };
    let cold = cold_ns(hit);
    prober.hook_switches(true)?;
    Ok(Prices { hit, cold, switch })
}

/// What a probed call costs more after a sleep. The first of its hits pays it.
fn cold_ns(hit: HitCosts) -> u64 {
    let [_, probed, .., unprobed] = CALIBRATION_FUNCTIONS.emulated;
    let after_sleep_ns = |function: CalibrationFunction| {
        thread::sleep(Duration::from_nanos(2 * OverheadMeter::COLD_AFTER_NS));
        let start = Instant::now();
        function.call();
        start.elapsed().as_nanos() as f64
    };
    let rounds = (0..COLD_ROUNDS).map(|_| after_sleep_ns(probed) - after_sleep_ns(unprobed));
    let call_ns = median(&Vec::from_iter(rounds)).unwrap_or(0.0) as u64;
    call_ns.saturating_sub(2 * hit.emulated)
}

/// Runs `work` on a new thread, which shares one CPU with its partner.
fn with_partner<T: Send + 'static>(
    work: impl FnOnce(Partner) -> Result<T> + Send + 'static,
) -> Result<T> {
    let timing = thread::spawn(move || {
        let mut cpu = CpuSet::new();
        cpu.set(sched_getcpu());
        sched_setaffinity(None, &cpu)?;
        let ((mut asked, ask), (answer, mut answered)) = (io::pipe()?, io::pipe()?);
        thread::spawn(move || {
            let mut byte = [0];
            while asked.read_exact(&mut byte).is_ok() && answered.write_all(&byte).is_ok() {}
        });
        let (own_answer, own_ask) = io::pipe()?;
        work(Partner {
            other: (ask, answer),
            own: (own_ask, own_answer),
        })
    });
    let timed = timing.join();
    timed.map_err(|_| anyhow!("timing the switch hook has crashed"))?
}

struct Partner {
    /// The pipes to a thread that echoes what it is sent, and ends when they are closed.
    other: (PipeWriter, PipeReader),
    /// Both ends of one pipe, which take the same system calls without a switch.
    own: (PipeWriter, PipeReader),
}

impl Partner {
    fn time(&mut self) -> io::Result<SwitchTime> {
        let time_ns = |(ask, answer): &mut (PipeWriter, PipeReader), trips| {
            let start = Instant::now();
            for _ in 0..trips {
                ask.write_all(&[0])?;
                answer.read_exact(&mut [0])?;
            }
            io::Result::Ok(start.elapsed().as_nanos() as f64 / f64::from(2 * ROUND_TRIPS))
        };
        let (mut ratios, mut references) = (Vec::new(), Vec::new());
        for _ in 0..SWITCH_ROUNDS {
            // A round trip has two switches, each with a write and a read.
            let switch_ns = time_ns(&mut self.other, ROUND_TRIPS)?;
            let reference_ns = time_ns(&mut self.own, 2 * ROUND_TRIPS)?;
            ratios.push(switch_ns / reference_ns);
            references.push(reference_ns);
        }
        Ok(SwitchTime {
            ratio: median(&ratios).unwrap_or(0.0),
            reference_ns: median(&references).unwrap_or(0.0),
        })
    }
}
