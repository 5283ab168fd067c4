//! What every HTTP API asks of a caller over TCP. Reading is open on loopback, but not to web pages.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Request};

/// Why a caller may not even read.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    /// A browser calls for a page that came from elsewhere.
    #[error("pages from other origins may not call this API")]
    Origin,
    /// It comes from another host, and has no token.
    #[error("calls from other hosts need the token")]
    Remote,
    /// It calls loopback by a name that anybody's DNS could have given.
    #[error("call this daemon as localhost or by its IP address, or send its token")]
    Name,
}

/// The bearer token of a request. Credentials of any other kind are an empty token.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let credentials = headers.get(AUTHORIZATION)?.to_str().unwrap_or_default();
    let (scheme, token) = credentials.split_once(' ').unwrap_or_default();
    Some(if scheme.eq_ignore_ascii_case("bearer") { token } else { "" })
}

/// The token that a caller at `ip` offers, which has yet to be checked, or none if they may read without.
pub fn offered_token<B>(ip: IpAddr, request: &Request<B>) -> Result<Option<&str>, Denial> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host =
        request.uri().authority().map(Authority::as_str).or(header(HOST)).unwrap_or_default();
    if header(ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
        return Err(Denial::Origin);
    }
    match bearer(request.headers()) {
        None if !ip.to_canonical().is_loopback() => Err(Denial::Remote),
        None if !is_beyond_dns(host) => Err(Denial::Name),
        offered => Ok(offered),
    }
}

/// A web page can point its own name at loopback, and then read whatever answers to that name.
fn is_beyond_dns(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
