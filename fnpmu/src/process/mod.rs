//! Processes: which are selected, what they map, and how a command is launched.
