//! `--probe`, which asks a running worker for its health, since its image has no curl.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use crate::config::{WorkerSettings, read_top_level};
use crate::record::AnyError;

/// Asks at `address`, or else at the `listen` that `settings` have once the file is applied to them.
pub(crate) async fn probe(
    address: Option<SocketAddr>,
    file: Option<&Path>,
    mut settings: WorkerSettings,
) -> Result<(), AnyError> {
    if let (None, Some(path)) = (address, file) {
        read_top_level(path, &mut settings)?;
    }
    let mut address =
        address.or(settings.listen).ok_or("--probe needs an address, or a settings file with `listen`")?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    match super::http::request("GET", &format!("http://{address}/healthz"), String::new()).await? {
        (true, _) => Ok(()),
        (false, states) => Err(format!("the worker is not live: {}", states.trim()).into()),
    }
}
