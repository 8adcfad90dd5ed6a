//! From patterns and mapped objects to probes, in plain data and without privileges.
