//! Gives a watchpoint on a symbol its address in the target.

use anyhow::{Context, Result, ensure};

use crate::event::{Event, Source};

/// The one process in which `mem:SYMBOL` is looked up, after its exec.
///
/// The watchpoint is per CPU, so it also traps other processes that use the same address. BPF can
/// read neither an inherited event nor another thread's (`perf_event_read_local` in
/// kernel/events/core.c).
pub struct WatchTarget<'a> {
    pub pid: u32,
    /// Returns a symbol's runtime address and its size, which is 0 if unknown.
    pub resolve: &'a dyn Fn(&str) -> Result<(u64, u64)>,
}

/// Fills in the address and length of a watchpoint on a symbol. Other events stay as they are.
pub fn resolve_address(event: &mut Event, target: Option<&WatchTarget>) -> Result<()> {
    let Source::Watchpoint {
        symbol: Some(symbol),
    } = &event.source
    else {
        return Ok(());
    };
    let WatchTarget { pid, resolve } = target.with_context(|| {
        format!("`{symbol}` has an address only within one process: measure one PID or a command")
    })?;
    let (address, size) =
        resolve(symbol).with_context(|| format!("cannot watch `{symbol}` in process {pid}"))?;
    for encoding in &mut event.encodings {
        let offset = encoding.config1;
        encoding.config1 = address
            .checked_add(offset)
            .filter(|_| size == 0 || offset < size)
            .with_context(|| {
                format!("`{symbol}` has {size} bytes, so offset {offset} is outside it")
            })?;
        if encoding.config2 == 0 {
            ensure!(
                [1, 2, 4, 8].contains(&size),
                "`{symbol}` has {size} bytes, and a watchpoint covers 1, 2, 4 or 8: choose them, \
                 as in mem:{symbol}+0/8"
            );
            encoding.config2 = size;
        }
    }
    Ok(())
}
