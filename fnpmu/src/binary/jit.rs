//! The runtimes that compile code while they run.

/// The start of the name of each runtime's file, and what makes that runtime write a map.
const FLAGS: [(&[&str], &str); 3] = [
    (
        &["node", "libnode"],
        "start Node with --perf-basic-prof --interpreted-frames-native-stack",
    ),
    (
        &["libjvm"],
        "start the JVM with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap`",
    ),
    (
        &["python", "libpython"],
        "start Python 3.12 or later with -X perf",
    ),
];

/// Says how to get a perf map from the runtime in the file with this label, if it is one.
pub fn perf_map_advice(label: &str) -> Option<&'static str> {
    let is_it = |start: &&str| {
        let rest = label.strip_prefix(start);
        rest.is_some_and(|rest| {
            rest == "js" || !rest.starts_with(|c: char| c.is_alphabetic() || c == '_')
        })
    };
    let mut flags = FLAGS.into_iter();
    Some(flags.find(|(starts, _)| starts.iter().any(is_it))?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_runtime_gets_advice() {
        let labels = [
            "node",
            "libjvm.so",
            "python3.12",
            "node_exporter",
            "libc.so.6",
        ];
        assert_eq!(
            labels.map(|it| perf_map_advice(it).is_some()),
            [true, true, true, false, false]
        );
    }
}
