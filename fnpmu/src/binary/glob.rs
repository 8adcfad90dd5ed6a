//! Whole-name matching with `*` and `?`.

pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.as_bytes(), name.as_bytes());
    let (mut p, mut n, mut retry) = (0, 0, None);
    while n < name.len() {
        match pattern.get(p) {
            Some(b'*') => {
                p += 1;
                retry = Some((p, n + 1));
            }
            Some(&byte) if byte == b'?' || byte == name[n] => (p, n) = (p + 1, n + 1),
            _ => {
                let Some(again) = retry else { return false };
                (p, n) = again;
                retry = Some((p, n + 1));
            }
        }
    }
    pattern[p..].iter().all(|&byte| byte == b'*')
}
