//! The requests of an HTTP probe, built as the kubelet builds them, and where redirects lead.

use std::net::{IpAddr, SocketAddr};

use hyper::{
    Request,
    header::{
        HeaderMap, HeaderName, HeaderValue, {self},
    },
};
use readyline_model::http::path_and_query;
use readyline_tracker_core::{Failure, HttpGet};
use tonic::body::Body;
use url::{Host, Position, Url};

use super::USER_AGENT;

/// One request of a probe. Its address always has the backend's own IP.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Hop {
    pub(super) address: SocketAddr,
    pub(super) tls: bool,
    path_and_query: String,
    /// The probe's own Host header survives relative redirects only.
    keeps_host: bool,
}

impl Hop {
    pub(super) fn first(address: SocketAddr, get: &HttpGet) -> Self {
        Self { address, tls: get.tls, path_and_query: path_and_query(&get.path), keeps_host: true }
    }

    /// The next hop, or `None` if `location` is on another host.
    pub(super) fn follow(&self, location: &HeaderValue) -> Result<Option<Self>, Failure> {
        let location = String::from_utf8_lossy(location.as_bytes());
        let here = Url::parse(&self.url(&self.address.to_string()));
        let next = here.and_then(|here| here.join(&location)).map_err(|_| Failure::BadRedirect)?;
        let ip: IpAddr = match next.host() {
            Some(Host::Ipv4(ip)) => ip.into(),
            Some(Host::Ipv6(ip)) => ip.into(),
            _ => return Ok(None),
        };
        if ip != self.address.ip() {
            return Ok(None);
        }
        let (Some(port), "http" | "https") = (next.port_or_known_default(), next.scheme()) else {
            return Err(Failure::BadRedirect);
        };
        Ok(Some(Self {
            address: SocketAddr::new(ip, port),
            tls: next.scheme() == "https",
            path_and_query: next[Position::BeforePath..Position::AfterQuery].to_owned(),
            keeps_host: self.keeps_host && Url::parse(&location).is_err(),
        }))
    }

    pub(super) fn request(&self, get: &HttpGet, http2: bool) -> Option<Request<Body>> {
        let own_host = get.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));
        let authority = match own_host {
            Some((_, host)) if self.keeps_host && !host.is_empty() => host.clone(),
            _ => self.address.to_string(),
        };
        let mut request = if http2 {
            Request::get(self.url(&authority))
        } else {
            Request::get(&self.path_and_query).header(header::HOST, authority)
        }
        .body(Body::empty())
        .ok()?;
        add_headers(request.headers_mut(), &get.headers)?;
        if !http2 {
            request.headers_mut().append(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Some(request)
    }

    fn url(&self, authority: &str) -> String {
        let scheme = if self.tls { "https" } else { "http" };
        format!("{scheme}://{authority}{}", self.path_and_query)
    }
}

fn add_headers(headers: &mut HeaderMap, own: &[(String, String)]) -> Option<()> {
    for (name, value) in own {
        let name = HeaderName::try_from(name).ok()?;
        // Go writes these itself and ignores the caller's.
        let framing = [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
        if !framing.contains(&name) {
            headers.try_append(name, HeaderValue::try_from(value.trim_ascii()).ok()?).ok()?;
        }
    }
    for (name, default) in [(header::USER_AGENT, USER_AGENT), (header::ACCEPT, "*/*")] {
        match headers.get(&name) {
            None => _ = headers.try_insert(name, HeaderValue::from_static(default)).ok()?,
            Some(value) if value.is_empty() => _ = headers.remove(name),
            Some(_) => {}
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_never_leaves_the_backends_address() {
        let hop = Hop::first("[::1]:8080".parse().unwrap(), &HttpGet::default());
        let follow = |location| hop.follow(&HeaderValue::from_static(location));
        for elsewhere in ["http://localhost:8080/", "//127.0.0.1/", "http://[::1]@a.invalid/"] {
            assert!(!matches!(follow(elsewhere), Ok(Some(_))), "{elsewhere}");
        }
        assert_eq!(follow("ftp://[::1]/"), Err(Failure::BadRedirect));
        let next = follow("https://[::1]/next?x#y").unwrap().unwrap();
        assert_eq!(next.url(&next.address.to_string()), "https://[::1]:443/next?x");
    }
}
