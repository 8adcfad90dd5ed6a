//! Asks the servers that a test has started.

use std::time::Duration;

use ureq::Agent;

/// Sends a GET to this port of 127.0.0.1, and returns the body if the request succeeds.
pub fn get(port: u16, path: &str, query: &[(&str, &str)]) -> Option<String> {
    let config = Agent::config_builder().proxy(None);
    let agent = Agent::from(config.timeout_global(Some(Duration::from_secs(20))).build());
    let request = agent.get(format!("http://127.0.0.1:{port}{path}"));
    let mut response = request.query_pairs(query.iter().copied()).call().ok()?;
    response.body_mut().read_to_string().ok()
}
