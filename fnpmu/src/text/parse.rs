//! Sizes, percentages and lists of PIDs, as flags and the configuration file spell them.

/// Parses `500k`, `100M`, `1.5GiB` or plain bytes. The units are powers of 1,024.
pub fn size(text: &str) -> Result<u64, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    let bytes = bytes.ok().filter(|bytes| *bytes >= 1024);
    bytes.ok_or_else(|| "give a size of at least 1k, such as 100M or 2G".into())
}

/// Parses a percentage into a share of 1. From 1 up, the sign may be left out.
pub fn percentage(text: &str) -> Result<f64, String> {
    let text = text.trim();
    match text.strip_suffix('%').unwrap_or(text).trim().parse::<f64>() {
        Ok(percent) if percent > 0.0 && percent < 1.0 && !text.ends_with('%') => {
            let as_share = (percent * 1e11).round() / 1e9;
            Err(format!(
                "without the % sign this is ambiguous: write {as_share}% or {percent}%"
            ))
        }
        Ok(percent @ 0.0..1e9) => Ok(percent / 100.0),
        _ => Err("give a percentage, such as 5% or 0.5%".into()),
    }
}

/// Parses PIDs with commas between them, or white space as `pidof` and `pgrep` print it.
pub fn pids(text: &str) -> Result<Vec<u32>, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace());
    let pid = |word: &str| match word.replace('_', "").parse() {
        Ok(pid @ 1..=i32::MAX) => Ok(pid as u32),
        _ => Err(format!("{word:?} is not a PID")),
    };
    let pids = words.filter(|word| !word.is_empty()).map(pid);
    match pids.collect::<Result<Vec<_>, _>>()? {
        pids if pids.is_empty() => {
            Err("the list is empty: has pidof or pgrep found nothing?".into())
        }
        pids => Ok(pids),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_in_powers_of_1024() {
        for (text, kib) in [
            ("500k", 500),
            ("1.5GiB", 1536 << 10),
            ("2 MB", 2048),
            ("2048", 2),
        ] {
            assert_eq!(size(text), Ok(kib << 10), "{text}");
        }
        assert!(["", "1023", "-1M", "1X"].iter().all(|it| size(it).is_err()));
    }

    #[test]
    fn a_bare_fraction_is_ambiguous() {
        assert_eq!(
            ["2", "2 %", ".5%", "0"].map(percentage),
            [0.02, 0.02, 0.005, 0.0].map(Ok)
        );
        assert!(
            percentage("0.07")
                .unwrap_err()
                .ends_with("ambiguous: write 7% or 0.07%")
        );
        assert!(
            ["", "%", "-1%", "nan", "1,5%"]
                .iter()
                .all(|it| percentage(it).is_err())
        );
    }

    #[test]
    fn pids_are_taken_as_other_tools_print_them() {
        for text in ["7,8,9", "7 8 9", "7\n8\n9\n", "  7,  8, 9,"] {
            assert_eq!(pids(text).unwrap(), [7, 8, 9], "{text}");
        }
        assert!(["", " \n", "0", "7 x"].iter().all(|it| pids(it).is_err()));
    }
}
