//! Snapshots and reports as metrics, HTTP, tables, JSON and CSV.
