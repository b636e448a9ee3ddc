//! The forms that Kubernetes allows for names.

fn is_name(text: &str, longest: usize, allowed: impl Fn(u8) -> bool) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.bytes().all(allowed)
}

fn is_label_byte(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-'
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    is_name(text, 63, is_label_byte)
}

pub(crate) fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_name(label, 253, is_label_byte))
}

pub(crate) fn is_port_name(text: &str) -> bool {
    is_name(text, 15, is_label_byte)
        && text.contains(|c: char| c.is_ascii_lowercase())
        && !text.contains("--")
}

pub(crate) fn is_label_key(text: &str) -> bool {
    let (prefix, name) =
        text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain)
        && is_name(name, 63, |byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

pub(crate) fn is_header_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Whether HTTP itself allows `text` as a header's name, which is more than the API server does.
pub(crate) fn is_http_token(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}
