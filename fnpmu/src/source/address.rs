//! The address of a daemon or of Prometheus, as a user types it.

use url::{Host, Url};

#[derive(Debug)]
pub struct Address {
    /// The host, with any port that was given or added. Messages use it, since it has no password.
    pub name: String,
    pub url: Url,
    /// `USER:PASSWORD@` as typed, or nothing. `url` escapes these, and ureq would not unescape them.
    userinfo: String,
}

impl Address {
    /// Parses `HOST`, `HOST:PORT` or `:PORT`, each with an optional path, or an HTTP or HTTPS URL.
    /// `default_port` applies only where the scheme is missing too.
    pub fn parse(text: &str, default_scheme: &str, default_port: Option<u16>) -> Option<Self> {
        let (scheme, rest, default_port) = match text.split_once("://") {
            Some((scheme, rest)) => (scheme, rest, None),
            None => (default_scheme, text, default_port),
        };
        let loopback = text.strip_prefix(':').map_or("", |_| "127.0.0.1");
        // Under a scheme that it does not know, `url` keeps a port of 80 or 443.
        let typed = Url::parse(&format!("unknown://{loopback}{rest}")).ok()?;
        let name = match typed.port().or(default_port) {
            Some(port) => format!("{}:{port}", typed.host()?),
            None => typed.host()?.to_string(),
        };
        let after_host = &typed[url::Position::BeforePath..];
        let url = Url::parse(&format!("{scheme}://{name}{after_host}")).ok()?;
        let authority = rest.split(['/', '?', '#']).next()?;
        // A password with one of those characters would be taken for the port, and be shown.
        if !authority.contains('@') && rest.contains('@') && authority.contains(':') {
            return None;
        }
        let userinfo = authority[..authority.rfind('@').map_or(0, |at| at + 1)].to_owned();
        matches!(url.scheme(), "http" | "https").then_some(Self {
            name,
            url,
            userinfo,
        })
    }

    /// Returns the URL to request, with any user and password.
    pub fn request_url(&self) -> String {
        let (scheme, path) = (self.url.scheme(), self.url.path());
        format!("{scheme}://{}{}{path}", self.userinfo, self.name)
    }

    pub fn is_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback() || ip.is_unspecified(),
            Some(Host::Ipv6(ip)) => ip.is_loopback() || ip.is_unspecified(),
            host => host == Some(Host::Domain("localhost")),
        }
    }

    /// Returns the error for a response with `status` that did not come from the `expected` server.
    pub fn wrong_server(&self, status: ureq::http::StatusCode, expected: &str) -> anyhow::Error {
        // A path can hold a token too.
        let name = &self.name;
        let advice = match (self.url.scheme(), status.as_u16()) {
            // Servers answer plain HTTP on a TLS port with this status.
            ("http", 400) => format!(
                "if it speaks TLS, use https://{name}, with --tls.ca-file for a private authority"
            ),
            _ => format!("is it {expected}, and is the URL's path right?"),
        };
        anyhow::anyhow!("{name} answered {status}; {advice}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Address {
        Address::parse(text, "http", Some(9)).unwrap()
    }

    #[test]
    fn only_what_is_missing_is_added() {
        for (text, url) in [
            ("db1", "http://db1:9/"),
            ("db1:80/a", "http://db1:80/a"),
            ("HTTPS://db1", "https://db1/"),
            ("ann:a=b;%41@[::1]/x@y", "http://ann:a=b;%41@[::1]:9/x@y"),
        ] {
            assert_eq!(parse(text).request_url(), url);
        }
    }

    #[test]
    fn only_a_refusal_of_plain_http_suggests_tls() {
        let advice = |text, status: u16| {
            let error = parse(text).wrong_server(status.try_into().unwrap(), "it");
            error.to_string().contains("use https://db1:9,")
        };
        assert!(advice("ann:secret@db1", 400));
        assert!(!advice("db1", 404) && !advice("https://db1:9", 400));
    }

    #[test]
    fn this_host_is_known_by_each_of_its_names() {
        for text in [":1", "LocalHost", "127.1.2.3", "0.0.0.0", "[::1]", "[::]:1"] {
            assert!(parse(text).is_loopback(), "{text}");
        }
        for text in ["localhost.example", "localhost@db1", "192.0.2.1"] {
            assert!(!parse(text).is_loopback(), "{text}");
        }
    }
}
