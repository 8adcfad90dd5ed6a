//! The loads that the simulations run.

use fastrand::Rng;

use super::machine::Costs;
use super::run::{Calls, Request, Scenario};

fn calls(function: usize, count: u64, each_ns: f64) -> Calls {
    Calls {
        function,
        count,
        each_ns,
    }
}

fn poisson_gap_ns(per_second: f64, random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln() * 1e9 / per_second
}

fn arriving(calls: Vec<Calls>, gap_ns: f64) -> Request {
    Request {
        calls,
        switches: 2,
        gap_ns: Some(gap_ns),
    }
}

fn flat_out(calls: Vec<Calls>, switches: u64) -> Request {
    Request {
        calls,
        switches,
        gap_ns: None,
    }
}

const ONE_FUNCTION: Scenario = Scenario {
    functions: 1,
    processes: 1,
    costs: Costs::X86,
    seconds: 47,
    without_cpu_time: [0, 0],
    hook_burden: 0.0,
    queueing: 0.0,
    shares_links: false,
    request: |_, _| arriving(vec![calls(0, 10, 10e3)], 1e6),
};

/// Ten calls every millisecond.
pub const STEADY: Scenario = ONE_FUNCTION;

/// A thread that never waits, with calls 40 µs apart.
pub const CPU_BOUND: Scenario = Scenario {
    request: |_, _| flat_out(vec![calls(0, 1000, 40e3)], 0),
    ..ONE_FUNCTION
};

/// A saturated server with three hot functions, to which a busy host gives a third of a CPU.
pub const STARVED: Scenario = Scenario {
    functions: 3,
    queueing: 2.0,
    request: |_, _| flat_out((0..3).map(|it| calls(it, 4, 4e3)).collect(), 0),
    ..ONE_FUNCTION
};

/// Three seconds of such a server, with requests so short that the first estimate comes late.
pub const BRIEFLY_STARVED: Scenario = Scenario {
    seconds: 3,
    costs: Costs {
        attach: 200e3,
        ..Costs::X86
    },
    request: |_, _| flat_out((0..3).map(|it| calls(it, 1, 2.2e3)).collect(), 0),
    ..STARVED
};

/// A database at 300 transactions a second, each of which makes 29 calls of seven functions.
pub const DATABASE: Scenario = Scenario {
    functions: 7,
    processes: 5,
    request: |_, random| {
        let counts = [7, 7, 5, 5, 3, 1, 1].into_iter().enumerate();
        let all = counts.map(|(function, count)| calls(function, count, 20e3));
        arriving(all.collect(), poisson_gap_ns(300.0, random))
    },
    ..ONE_FUNCTION
};

/// A database whose functions are all too busy to be counted, and whose windows are seconds apart.
pub const BUSY_DATABASE: Scenario = Scenario {
    functions: 3,
    processes: 14,
    request: |_, random| {
        let all = (0..3).map(|function| calls(function, 10, 20e3));
        arriving(all.collect(), poisson_gap_ns(600.0, random))
    },
    ..ONE_FUNCTION
};

/// A dispatcher, and three commands of which it runs one for each request.
fn cache_request(share_of_first: f64, random: &mut Rng) -> Request {
    let command = match random.f64() {
        pick if pick < 0.005 => 3,
        pick if pick < share_of_first => 1,
        _ => 2,
    };
    let all = vec![calls(0, 1, 15e3), calls(command, 1, 5e3)];
    arriving(all, poisson_gap_ns(4000.0, random))
}

pub const CACHE: Scenario = Scenario {
    functions: 4,
    request: |_, random| cache_request(0.7, random),
    ..ONE_FUNCTION
};

/// The two busy commands trade their shares every 20 s.
pub const CHANGING_MIX: Scenario = Scenario {
    request: |time, random| cache_request([0.8, 0.3][(time / 20.0) as usize % 2], random),
    ..CACHE
};

/// A dispatcher and four commands, at a thousand requests a second.
fn light_cache_request(share_of_first: f64, random: &mut Rng) -> Request {
    let command = match random.f64() {
        pick if pick < 0.0005 => 4,
        pick if pick < 0.02 => 3,
        pick if pick < share_of_first => 1,
        _ => 2,
    };
    let all = vec![calls(0, 1, 25e3), calls(command, 1, 5e3)];
    arriving(all, poisson_gap_ns(1020.0, random))
}

pub const LIGHT_CACHE: Scenario = Scenario {
    functions: 5,
    request: |_, random| light_cache_request(0.8, random),
    ..ONE_FUNCTION
};

/// The same at 8,000 requests a second, of which the third command has 160.
pub const BUSY_CACHE: Scenario = Scenario {
    request: |_, random| Request {
        gap_ns: Some(poisson_gap_ns(8000.0, random)),
        ..light_cache_request(0.8, random)
    },
    ..LIGHT_CACHE
};

pub const LIGHT_CHANGING_MIX: Scenario = Scenario {
    request: |time, random| light_cache_request([0.8, 0.2][(time / 12.0) as usize % 2], random),
    ..LIGHT_CACHE
};

/// After two idle seconds, batches of ten commands, whose mix changes twice within ten seconds.
pub const PHASES: Scenario = Scenario {
    functions: 5,
    seconds: 13,
    request: |time, _| {
        let counts = match time {
            2.0..6.0 => [10, 8, 2, 0, 0],
            6.0..9.0 => [10, 1, 3, 6, 0],
            9.0..12.0 => [10, 5, 0, 0, 5],
            _ => [0; 5],
        };
        let all = counts.into_iter().enumerate();
        arriving(all.map(|(it, count)| calls(it, count, 3e3)).collect(), 2e6)
    },
    ..ONE_FUNCTION
};

/// Busy for 200 ms, and then idle for as long.
pub const PERIODIC: Scenario = Scenario {
    request: |time, _| {
        let is_last = time % 0.4 >= 0.199;
        arriving(vec![calls(0, 15, 30e3)], if is_last { 201e6 } else { 1e6 })
    },
    ..ONE_FUNCTION
};

/// 10,000 calls of 5 µs every two seconds.
pub const BURSTS: Scenario = Scenario {
    request: |_, _| arriving(vec![calls(0, 10_000, 5e3)], 2e9),
    ..ONE_FUNCTION
};

/// 200,000 calls of 1 µs every five seconds, which ten seconds' budget cannot even count.
pub const HUGE_BURSTS: Scenario = Scenario {
    request: |_, _| arriving(vec![calls(0, 200_000, 1e3)], 5e9),
    ..ONE_FUNCTION
};

/// A function that is hot from the 10th second to the 25th, beside one that stays quiet.
pub const SUDDENLY_HOT: Scenario = Scenario {
    functions: 2,
    request: |time, random| {
        let count = if (10.0..25.0).contains(&time) { 40 } else { 0 };
        let quiet = u64::from(random.f64() < 0.05);
        arriving(vec![calls(0, count, 20e3), calls(1, quiet, 1e3)], 2e6)
    },
    ..ONE_FUNCTION
};

/// One function of 100 ns that is called flat out, and a hundred that are called now and then.
pub const RARE_BESIDE_HOT: Scenario = Scenario {
    functions: 101,
    seconds: 17,
    request: |_, _| {
        let rare = (1..=100).map(|function| calls(function, 1, 100.0));
        flat_out(rare.chain([calls(0, 2_500_000, 100.0)]).collect(), 0)
    },
    ..ONE_FUNCTION
};

/// A process that switches 200,000 times a second, and calls its one function 100 times.
pub const SWITCHING: Scenario = Scenario {
    seconds: 17,
    request: |_, random| {
        let count = u64::from(random.f64() < 0.1);
        Request {
            switches: 200,
            ..arriving(vec![calls(0, count, 1e3)], 1e6)
        }
    },
    ..ONE_FUNCTION
};

/// A hundred calls a second, with 200 switches.
pub const QUIET: Scenario = Scenario {
    request: |_, _| arriving(vec![calls(0, 1, 10e3)], 10e6),
    ..ONE_FUNCTION
};

/// 300 workers of one program, whose nine functions are all too busy to be counted.
pub const CROWD: Scenario = Scenario {
    functions: 9,
    processes: 300,
    shares_links: true,
    request: |_, random| {
        let all = (0..9).map(|function| calls(function, 1, 2e3));
        arriving(all.collect(), poisson_gap_ns(1000.0, random))
    },
    costs: Costs {
        entry: 5400.0,
        exit: 5400.0,
        attach: 480e3,
        ..Costs::X86
    },
    ..ONE_FUNCTION
};

/// 300 workers with a link each, that share 2,000 requests a second.
pub const WORKERS: Scenario = Scenario {
    processes: 300,
    request: |_, random| arriving(vec![calls(0, 2, 50e3)], poisson_gap_ns(2000.0, random)),
    ..ONE_FUNCTION
};
