//! From a request to its caller. Cross-origin requests and DNS rebinding are refused.

use std::net::IpAddr;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::{Caller, Channel, Credentials, Denial, Origin, Peer};

/// As the `Authorization` of a request from this host: go by the user that the kernel names. It has
/// to be asked for, or a program that fetches any URL for others could be made to submit a job.
pub const AS_LOCAL_USER: &str = "Peer";

/// Who is calling. `is_own` knows the daemon's own token, with which one may do anything.
///
/// A token counts before a certificate. It may also come as the password of basic authentication,
/// for which browsers ask by themselves.
pub fn identify(request: &Parts, is_own: impl Fn(&str) -> bool) -> Result<Caller, Denial> {
    let Peer { ip, channel, origin, .. } = peer(request)?;
    let is_secure = matches!(channel, Channel::Secure(_));
    let own_origin = if is_secure { "https://" } else { "http://" }.to_owned() + host(request);
    if header(&request.headers, ORIGIN).is_some_and(|origin| origin != own_origin) {
        return Err(Denial::Origin);
    }
    if let (Channel::Plain, Some(AS_LOCAL_USER)) =
        (channel, header(&request.headers, AUTHORIZATION))
    {
        return match origin {
            Origin::Local(user) if user.may_submit => Ok(Caller::Local(user.clone())),
            _ => Err(Denial::ReadOnly),
        };
    }
    let password = password(&request.headers).filter(|_| is_secure);
    match (password.as_deref().or(bearer(&request.headers)), channel) {
        (_, Channel::Rejected) => Err(Denial::Plaintext),
        (Some(token), _) if is_own(token) => Ok(Caller::Admin(format!("token from {ip}"))),
        (Some(token), _) => {
            let holder = Credentials::current().and_then(|own| own.verify_token(token));
            Caller::verified(holder.ok_or(Denial::Token)?, *ip)
        }
        (None, Channel::Secure(Some(identity))) => Caller::verified(identity.clone(), *ip),
        (None, Channel::Secure(None)) => Err(Denial::Anonymous),
        (None, Channel::Plain) if !ip.is_loopback() => Err(Denial::Remote),
        (None, Channel::Plain) if !is_localhost_or_ip(host(request)) => Err(Denial::Name),
        (None, Channel::Plain) => Ok(Caller::Anonymous),
    }
}

/// The other end of the connection that a request came by.
pub fn peer(request: &Parts) -> Result<&Peer, Denial> {
    request.extensions.get().ok_or(Denial::Anonymous)
}

/// The bearer token of a request. Credentials of any other kind are an empty token.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, AUTHORIZATION)?.split_once(' ').unwrap_or_default();
    Some(if scheme.eq_ignore_ascii_case("bearer") { token } else { "" })
}

/// The name by which the daemon was called, with any port.
pub fn host(request: &Parts) -> &str {
    let authority = request.uri.authority().map(Authority::as_str);
    authority.or(header(&request.headers, HOST)).unwrap_or_default()
}

/// A web page can point its own name at loopback, and then read whatever answers to that name.
pub fn is_localhost_or_ip(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

fn password(headers: &HeaderMap) -> Option<String> {
    let (scheme, pair) = header(headers, AUTHORIZATION)?.split_once(' ')?;
    let pair =
        BASE64_STANDARD.decode(pair).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(String::from_utf8(pair).ok()?.split_once(':')?.1.trim().into())
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
