//! `--web.listen-address`.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

use crate::error::Usage;

const BACKLOG: i32 = 128;

/// Listens on `HOST:PORT`, or with `:PORT` on every address of IPv4 and IPv6.
pub fn bind(address: &str) -> Result<TcpListener> {
    first_bound(address, resolve(address)?)
}

/// Checks all but whether the port is free, since a running daemon may have it.
pub fn check(address: &str) -> Result<()> {
    let any_port = |it: SocketAddr| SocketAddr::new(it.ip(), 0);
    let bound = first_bound(
        address,
        resolve(address)?.into_iter().map(any_port).collect(),
    );
    Ok(bound.map(drop).map_err(|it| Usage(format!("{it:#}")))?)
}

/// Returns the addresses to try, in order.
fn resolve(address: &str) -> Result<Vec<SocketAddr>, Usage> {
    if let Some(Ok(port)) = address.strip_prefix(':').map(str::parse) {
        let (v6, v4) = (Ipv6Addr::UNSPECIFIED, Ipv4Addr::UNSPECIFIED);
        return Ok(vec![(v6, port).into(), (v4, port).into()]);
    }
    let resolved = address.to_socket_addrs().map(Vec::from_iter);
    resolved.map_err(|error| {
        Usage(format!(
            "--web.listen-address {address:?} is not HOST:PORT, such as 127.0.0.1:10479 ({error})"
        ))
    })
}

fn first_bound(name: &str, addresses: Vec<SocketAddr>) -> Result<TcpListener> {
    let mut bound = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        bound = listen(address);
        // The next address stands in for one that this host lacks, and not for a port that is taken.
        if !matches!(&bound, Err(error) if error.kind() != io::ErrorKind::AddrInUse) {
            break;
        }
    }
    bound.with_context(|| format!("cannot listen on {name} (--web.listen-address chooses another)"))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // The kernel would otherwise queue megabytes for each client that has stalled.
    socket.set_tcp_notsent_lowat(128 << 10)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
