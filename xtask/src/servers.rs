//! Real servers to measure. Debian's binaries are stripped, so these come from its sources.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::shell::{cached, say};
use crate::{debian, setup};

pub struct Server {
    /// Debian's source package.
    package: &'static str,
    build_dependencies: &'static [&'static str],
    /// A script that `sh` runs in the source folder, to build the server and install it under
    /// `$PREFIX`.
    script: &'static str,
    /// The program's path under `$PREFIX`.
    program: &'static str,
    /// The environment variable that gives tests the program's path.
    pub variable: &'static str,
}

pub const MEMCACHED: Server = Server {
    package: "memcached",
    build_dependencies: &["libevent-dev", "autoconf", "automake"],
    script: r#"autoreconf --force --install
        ./configure --disable-docs --disable-coverage --disable-werror
        make -j"$(nproc)" memcached
        install -D memcached "$PREFIX/bin/memcached""#,
    program: "bin/memcached",
    variable: "FNPMU_TEST_MEMCACHED",
};

pub const HTTPD: Server = Server {
    package: "apache2",
    build_dependencies: &["libapr1-dev", "libaprutil1-dev", "libpcre2-dev"],
    // Debian's patches expect these two macros.
    script: r#"./configure --with-program-name=httpd --with-mpm=prefork --enable-modules=none \
            --disable-so --enable-unixd=static --enable-authz-core=static \
            --enable-log-config=static CFLAGS=-O1
        make -j"$(nproc)" CPPFLAGS="-DPLATFORM='\"Debian\"' -DBUILD_DATETIME='\"-\"'"
        install -D httpd "$PREFIX/bin/httpd""#,
    program: "bin/httpd",
    variable: "FNPMU_TEST_HTTPD",
};

impl Server {
    /// Builds it unless the cache has it, and returns the program's path.
    pub fn built(&self) -> Result<PathBuf> {
        setup::packages(&[&["dpkg-dev", "make", "gcc"], self.build_dependencies].concat())?;
        let prefix = cached(self.package, |prefix| {
            let (package, work) = (self.package, prefix.join("source"));
            say(&format!("building Debian's {package} into {prefix:?}"));
            fs::create_dir_all(&work)?;
            let source = debian::source(package, &work);
            let source = source.with_context(|| format!("apt cannot fetch {package}'s source"))?;
            let build = Command::new("sh")
                .args(["-ec", self.script])
                .current_dir(source)
                .env("PREFIX", prefix)
                .output()?;
            if !build.status.success() {
                eprint!("{}", String::from_utf8_lossy(&build.stderr));
                bail!("cannot build {package}");
            }
            Ok(fs::remove_dir_all(work)?)
        })?;
        Ok(prefix.join(self.program))
    }
}

/// Unpacks Debian's PostgreSQL and its clients, and returns the two packages' folders. Installing
/// them would start a server.
pub fn postgres() -> Result<[PathBuf; 2]> {
    crate::setup::packages(&["libpq5", "libllvm14", "libxslt1.1"])?;
    let unpacked = |package| crate::debian::unpacked(package, &crate::debian::own_arch()?);
    Ok([
        unpacked("postgresql-15")?,
        unpacked("postgresql-client-15")?,
    ])
}
