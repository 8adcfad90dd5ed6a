//! Downloads debug files by build-id, into the cache that other debuginfod clients use too.

use std::env;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tempfile::NamedTempFile;
use url::{Position, Url};

use super::{DebugSearch, files};
use crate::binary::{Object, limits, open_regular};
use crate::tls::{self, ClientTls};

/// How long a server may be silent, since it may first have to unpack a package.
const READ_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Debuginfod {
    pub servers: Vec<String>,
    /// The servers whose files must be signed, which fnpmu does not ask.
    pub signed_servers: Vec<String>,
    pub cache: Option<PathBuf>,
}

impl Object {
    /// Parses this object again with the debug file from a debuginfod server. Returns `None` if
    /// none is needed, `search` forbids downloads, or no server in `DEBUGINFOD_URLS` has it.
    pub fn with_downloaded_names(&self, search: &DebugSearch) -> Result<Option<Object>> {
        Debuginfod::from_environment().complete(self, search)
    }
}

/// Splits the servers of `DEBUGINFOD_URLS` into those whose files may be taken as they come, and
/// those whose files must be signed. A policy applies to the servers after it.
fn by_policy(list: &str) -> (Vec<String>, Vec<String>) {
    let (mut servers, mut is_enforcing) = ([Vec::new(), Vec::new()], false);
    for word in list.split_whitespace() {
        match word.strip_prefix("ima:") {
            Some(policy) => is_enforcing = policy == "enforcing",
            None => servers[usize::from(is_enforcing)].push(word.trim_end_matches('/').into()),
        }
    }
    servers.into()
}

impl Debuginfod {
    pub fn from_environment() -> Debuginfod {
        let dir = |name| Some(env::var_os(name).filter(|it| !it.is_empty())?.into());
        let home: Option<PathBuf> = dir("HOME");
        let caches = dir("XDG_CACHE_HOME").or_else(|| Some(home?.join(".cache")));
        let servers = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let (servers, signed_servers) = by_policy(&servers);
        Debuginfod {
            servers,
            signed_servers,
            cache: dir("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client"))),
        }
    }

    pub fn cache_path(&self, build_id: &str) -> Option<PathBuf> {
        Some(self.cache.as_ref()?.join(build_id).join("debuginfo"))
    }

    pub fn complete(&self, object: &Object, search: &DebugSearch) -> Result<Option<Object>> {
        let wanted = search.download && !object.debug.has_all_names(&object.image);
        let Some(id) = object.build_id().filter(|_| wanted) else {
            return Ok(None);
        };
        let mut failure = self.signed_servers.first().map(|url| {
            anyhow!(
                "{} is under ima:enforcing, and fnpmu cannot check signatures: run \
                 `debuginfod-find debuginfo {id}`, which does, and whose cache fnpmu reads",
                server_name(url)
            )
        });
        for server in &self.servers {
            let scheme = if server.contains(":/") { "" } else { "http://" };
            let url = format!("{scheme}{server}/buildid/{id}/debuginfo");
            match self.download(&url, id, object) {
                Ok(true) => {
                    let again = Object::parse(object.file.clone(), object.path(), search, self);
                    return Ok(Some(again.map_err(|flaw| flaw.of(object.path()))?));
                }
                Ok(false) => {}
                Err(error) => {
                    let name = object.label().escape_debug();
                    let server = server_name(&url);
                    let what = format!("cannot get the debug file of {name} from {server}");
                    failure = Some(error.context(what));
                }
            }
        }
        failure.map_or(Ok(None), Err)
    }

    /// Downloads a debug file into the cache. Returns false if the server does not have it.
    fn download(&self, url: &str, id: &str, object: &Object) -> Result<bool> {
        let destination = self
            .cache_path(id)
            .context("there is no cache directory; set DEBUGINFOD_CACHE_PATH")?;
        let Some((body, length)) = open(url)? else {
            return Ok(false);
        };
        let bar = progress_bar(object.label(), length);
        let mut body = bar.wrap_read(body).take(limits::FILE_BYTES + 1);

        // Only a whole file of the right build gets the name that readers look for.
        let dir = destination.with_file_name("");
        let mut partial = temporary_file_in(&dir)
            .with_context(|| format!("cannot create a file in {}", dir.display()))?;
        io::copy(&mut body, &mut partial)?;
        files::parse(partial.as_file().try_clone()?)
            .and_then(|received| files::check_same_build(&object.image, &received))
            .map_err(|flaw| flaw.of(Path::new("its answer")))?;
        partial.persist(&destination)?;
        Ok(true)
    }
}

/// Creates a file whose mode follows the umask, since other users may share the cache.
fn temporary_file_in(dir: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(dir)?;
    let mode = Permissions::from_mode(0o666);
    tempfile::Builder::new().permissions(mode).tempfile_in(dir)
}

/// Names a server without the password or token that its URL may hold.
fn server_name(url: &str) -> String {
    match Url::parse(url) {
        Ok(url) if url.has_host() => url[Position::BeforeHost..Position::AfterPort].to_owned(),
        _ => "an entry of DEBUGINFOD_URLS".into(),
    }
}

/// The bytes of a file, and their number if it is known.
type Download = (Box<dyn Read>, Option<u64>);

/// Returns `None` if there is no file at `text`.
fn open(text: &str) -> Result<Option<Download>> {
    let url = Url::parse(text).context("it is not a URL")?;
    if let ("file", Ok(path)) = (url.scheme(), url.to_file_path()) {
        return match open_regular(None, &path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => Ok(Some((Box::new(file?), None))),
        };
    }
    match agent(&url).get(text).call() {
        Err(ureq::Error::StatusCode(404)) => Ok(None),
        // These errors would quote the URL.
        Err(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => {
            anyhow::bail!("its URL must be one of http://, https:// or file:///")
        }
        response => {
            let body = response?.into_body();
            let length = body.content_length();
            Ok(Some((Box::new(body.into_reader()), length)))
        }
    }
}

fn agent(url: &Url) -> ureq::Agent {
    let mut config = ureq::Agent::config_builder()
        .user_agent(concat!("fnpmu/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_per_read(Some(READ_TIMEOUT));
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        config = config.proxy(None);
    }
    tls::agent(config.build(), ClientTls::default())
}

/// Makes a bar that is drawn on standard error, and only if that is a terminal.
fn progress_bar(label: &str, size: Option<u64>) -> ProgressBar {
    let template = match size {
        Some(_) => "{msg} {wide_bar} {bytes}/{total_bytes}",
        None => "{msg} {bytes}",
    };
    let style = ProgressStyle::with_template(template);
    size.map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(format!("downloading names for {}", label.escape_debug()))
        .with_finish(ProgressFinish::AndClear)
}
