//! Tells the user where to get the names of a stripped file.

use std::fmt::Write;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::files::DebugLink;
use super::search::{SYSTEM_DIR, build_id_path};
use crate::binary::Object;

impl Object {
    /// Returns, for a stripped file, which debug package or file would supply the missing names.
    pub fn missing_names_hint(&self) -> Option<String> {
        let go = self.go().map(|go| go.problem());
        if self.debug.has_all_names(&self.image) || go == Some(None) {
            return None;
        }
        let mut hint = format!("{} is stripped", self.path().display());
        if let Some(Some(problem)) = go {
            _ = write!(hint, " and {problem}");
        }
        for rejected in &self.debug.rejected {
            _ = write!(hint, "; {rejected}");
        }
        let package = || self.debug_package().unwrap_or("its debug package".into());
        let advice = match (self.build_id(), DebugLink::read(&self.image)) {
            (Some(id), _) => format!(
                "install {}, which provides {}, or pass --debug-dir, or set DEBUGINFOD_URLS{}",
                package(),
                build_id_path(SYSTEM_DIR.as_ref(), id).display(),
                debuginfod_server()
                    .map(|it| format!("={it}"))
                    .unwrap_or_default()
            ),
            (None, Some(link)) => {
                format!("put {} beside it or in a --debug-dir", link.name.display())
            }
            (None, None) => "use an unstripped build, or select by OBJECT:0xADDRESS".to_owned(),
        };
        Some(format!("{hint}. For its local functions, {advice}"))
    }

    /// Names the debug package by Debian's convention, if dpkg installed this very file.
    fn debug_package(&self) -> Option<String> {
        let real = self.path().canonicalize().ok();
        let path = real.filter(|path| self.is_at(path))?;
        Some(match dpkg_owner(&path)?.as_str() {
            "libc6" => "libc6-dbg".to_owned(),
            package => format!("{package}-dbgsym"),
        })
    }
}

/// The server of this machine's distribution.
fn debuginfod_server() -> Option<String> {
    let release = fs::read_to_string("/etc/os-release").ok()?;
    let id = release.lines().find_map(|line| line.strip_prefix("ID="))?;
    let domain = match id.trim_matches('"').split('-').next()? {
        "debian" => "debian.net",
        "ubuntu" => "ubuntu.com",
        "fedora" => "fedoraproject.org",
        "centos" => "centos.org",
        "arch" => "archlinux.org",
        "opensuse" => "opensuse.org",
        _ => return None,
    };
    Some(format!("https://debuginfod.{domain}"))
}

fn dpkg_owner(path: &Path) -> Option<String> {
    let path = path.as_os_str().as_bytes();
    // Packages list `/lib/x` where a merged system has `/usr/lib/x`.
    let unmerged = path.strip_prefix(b"/usr").unwrap_or(path);
    let mut lists = fs::read_dir("/var/lib/dpkg/info").ok()?.flatten();
    lists.find_map(|entry| {
        let name = entry.file_name();
        let package = name.to_str()?.strip_suffix(".list")?.split(':').next()?;
        let files = fs::read(entry.path()).ok()?;
        let mut files = files.split(|&byte| byte == b'\n');
        let is_listed = files.any(|file| file == path || file == unmerged);
        is_listed.then(|| package.to_owned())
    })
}
