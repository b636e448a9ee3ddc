//! What an HTTP probe really asks for.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What Go escapes in a path whose own escapes are valid.
const IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
/// What it escapes in text that is not a URL, and is therefore taken whole as the path.
const IN_LITERAL_PATH: &AsciiSet = &IN_PATH.add(b'%').add(b'?').add(b'#');

/// The kubelet reads a probe's path as a URL and keeps its path and query. The `url` crate will
/// not do for this: it resolves `..`, which Go sends as written.
pub fn path_and_query(written: &str) -> String {
    let without_fragment = written.split('#').next().unwrap_or_default();
    let (path, query) =
        without_fragment.split_at(without_fragment.find('?').unwrap_or(without_fragment.len()));
    let is_escape = |after: &str| {
        after.as_bytes().get(..2).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit))
    };
    let is_url =
        path.split('%').skip(1).all(is_escape) && !written.contains(|c: char| c.is_ascii_control());
    let target = if is_url {
        format!("{}{query}", utf8_percent_encode(without_authority(path), IN_PATH))
    } else {
        utf8_percent_encode(written, IN_LITERAL_PATH).to_string()
    };
    if target.starts_with('/') { target } else { format!("/{target}") }
}

/// `path` without the scheme and the host that it seems to begin with, which the kubelet drops.
pub fn without_authority(path: &str) -> &str {
    let is_scheme = |text: &str| text.ends_with(':') && !text.contains('/');
    match path.split_once("//") {
        Some((scheme, rest))
            if is_scheme(scheme) || (scheme.is_empty() && !rest.starts_with('/')) =>
        {
            rest.find('/').map_or("", |start| &rest[start..])
        }
        _ => path,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_read_as_the_kubelet_reads_it() {
        for (written, sent) in [
            ("", "/"),
            ("ready", "/ready"),
            ("?full=1", "/?full=1"),
            ("/ready?full=1&a=%zz#top", "/ready?full=1&a=%zz"),
            ("/a/../b//c", "/a/../b//c"),
            ("/caf\u{e9} au%20lait", "/caf%C3%A9%20au%20lait"),
            ("http://elsewhere.invalid:9/ready?x", "/ready?x"),
            ("//elsewhere.invalid/ready", "/ready"),
            ("/100%?x", "/100%25%3Fx"),
            ("/a\r\nX: y", "/a%0D%0AX:%20y"),
        ] {
            assert_eq!(path_and_query(written), sent, "{written:?}");
        }
    }
}
