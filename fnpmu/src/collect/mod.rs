//! Owns the kernel side: follows processes, drains the maps and publishes snapshots.
