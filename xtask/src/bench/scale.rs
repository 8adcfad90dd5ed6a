//! Large configurations: many patterns, many targets, and a reload that adds many functions.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::child::Child;
use super::daemon::{Daemon, Memory, build_jobs};
use super::{median, verdict};
use crate::shell::{Run, emptied, target_dir};

const FUNCTIONS: usize = 10_000;

/// For each line of input, calls four of the functions for 10 s, in short turns. It prints the
/// milliseconds of CPU time that went into turns which took over twice as long as most.
const WORKLOAD: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
static double turns[4000000];
static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}
static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }
int main(void) {
    for (puts("ready"); fflush(stdout), getchar() != EOF;) {
        long count = 0;
        for (double end = now(CLOCK_MONOTONIC) + 10000; now(CLOCK_MONOTONIC) < end && count < 4000000; count++) {
            double start = now(CLOCK_THREAD_CPUTIME_ID);
            for (int call = 0; call < 5000; call++) job_1000(job_3000(job_6000(job_9000(0))));
            turns[count] = now(CLOCK_THREAD_CPUTIME_ID) - start;
        }
        qsort(turns, count, sizeof *turns, compare);
        double lost = 0, usual = turns[count / 2];
        while (turns[--count] > 2 * usual) lost += turns[count] - usual;
        printf("%f\n", lost);
    }
}
"#;

pub fn run(fnpmu: &Path) -> Result<()> {
    println!("Large configurations, on a program of {FUNCTIONS} functions");
    let folder = emptied(target_dir().join("bench-scale"))?;
    let (jobs, config) = (
        build_jobs(&folder, FUNCTIONS, WORKLOAD)?,
        folder.join("fnpmu.yml"),
    );
    let mut workload = Child::workload(&jobs, &[])?;
    let pid = workload.pid();
    let configure = |targets: &[Vec<String>]| {
        let target = |(index, patterns)| {
            format!("- {{name: t{index}, pid: {pid}, functions: {patterns:?}}}\n")
        };
        let targets: String = targets.iter().enumerate().map(target).collect();
        let text = format!("events: page-faults\nmax_series: 1000000\ntargets:\n{targets}");
        fs::write(&config, text)
    };
    let globs = |count| Vec::from_iter((0..count).map(|index| format!("j?b_{index}")));

    let check_seconds = |count| -> Result<f64> {
        configure(&[globs(count)])?;
        let once = |_| {
            let (mut check, start) = (Command::new(fnpmu), Instant::now());
            check.args(["serve", "--config.check", "--config.file"]);
            check.arg(&config).read()?;
            Ok(start.elapsed().as_secs_f64())
        };
        Ok(median((0..3).map(once).collect::<Result<_>>()?))
    };
    let (few, many) = (check_seconds(999)?, check_seconds(9999)?);
    let what = format!("checking 9,999 globs ({many:.2} s), against 999");
    verdict(&what, many / few, "x", 15.0);

    configure(&vec![globs(1); 30])?;
    let daemon = Daemon::start(fnpmu, &config)?;
    let idle = daemon.cpu_share(|| Ok(()))?;
    let Memory { resident, maps } = daemon.memory()?;
    verdict("30 idle targets", resident + maps, "MiB", 100.0);
    println!("  they take {:.2}% of a core", idle * 100.0);
    drop(daemon);

    configure(&[globs(1000)])?;
    let daemon = Daemon::start(fnpmu, &config)?;
    let before = workload.ask("")?[0];
    configure(&[vec!["jobs:job_*".to_owned()]])?;
    daemon.reload()?;
    let lost = workload.ask("")?[0];
    let is_reloaded = daemon.scrape()?.contains("function=\"job_9999\"");
    ensure!(is_reloaded, "the reload has not ended");
    let what = "lost in the 10 s of a reload that adds 9,000, 4 of them hot";
    verdict(what, lost - before, "ms", 100.0);
    println!("  that is without the {before:.0} ms that the 10 s before it lost");
    Ok(())
}
