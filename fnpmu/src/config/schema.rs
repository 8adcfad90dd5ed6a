//! The keys of the configuration file, which `docs/configuration.md` describes.

use serde::Deserialize;

use crate::yaml::{Pairs, Schema, Value};

/// Declares a struct for each level of the file, with its own keys and the `shared` ones.
/// `#[serde(flatten)]` would do that too, but it loses positions and allows unknown keys.
macro_rules! levels {
    (shared { $($key:ident: $type:ty,)* } $($levels:tt)*) => {
        /// The keys that the top level sets for every target, and that a target can set for itself.
        pub struct SharedKeys<'a> { $(pub $key: &'a $type,)* }
        levels!({ $($key: $type,)* } $($levels)*);
    };
    ({ $($shared:tt)* }) => {};
    (
        { $($shared:ident: $shared_type:ty,)* }
        struct $name:ident { $($key:ident: $type:ty,)* } $($levels:tt)*
    ) => {
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $(pub $key: $type,)* $($shared: $shared_type,)* }

        impl $name {
            const OWN_KEYS: &[&str] = &[$(stringify!($key)),*];

            pub fn shared(&self) -> SharedKeys<'_> {
                SharedKeys { $($shared: &self.$shared,)* }
            }
        }
        levels!({ $($shared: $shared_type,)* } $($levels)*);
    };
}

levels! {
    shared {
        events: Value,
        presets: Value,
        max_overhead: Value,
        exit_probe: Value,
        inlined: Value,
        max_functions: Value,
        slowest: Value,
        off_cpu: Value,
        labels: Value<Pairs>,
        split_by: Value,
        metrics: Value,
        max_series: Value,
        max_splits: Value,
        max_groups: Value,
        expire_after: Value,
    }
    struct TopKeys {
        targets: Value<TargetKeys>,
        max_host_overhead: Value,
        debug_dirs: Value,
    }
    struct TargetKeys {
        name: Value,
        functions: Value,
        regions: Value,
        inside: Value,
        by: Value,
        show: Value,
        children: Value,
        file_wide: Value,
        pid: Value,
        exe: Value,
        comm: Value,
        cgroup: Value,
        unit: Value,
        container: Value,
        all: Value,
    }
}

impl Schema for TopKeys {
    const HAS_SECRETS: bool = false;

    fn refuse_key(key: &str) -> Option<String> {
        let level = match key {
            _ if Self::OWN_KEYS.contains(&key) => "at the top",
            _ if TargetKeys::OWN_KEYS.contains(&key) => "in a target",
            _ => return None,
        };
        Some(format!("`{key}` belongs {level}: check its indentation"))
    }
}
