//! Writes block YAML whose strings are plain words or escaped JSON strings. A YAML library would
//! print a manifest's lines as they are, workflow commands included.

use std::io::{self, Write};

use readyline_serve::escape;
use serde_json::Value;

pub(crate) fn write(out: &mut dyn Write, value: &Value, indent: usize) -> io::Result<()> {
    let margin = |index| if index == 0 { 0 } else { indent };
    match value {
        Value::Object(entries) if is_block(value) => {
            entries.iter().enumerate().try_for_each(|(index, (key, value))| {
                write!(out, "{:1$}", "", margin(index))?;
                write_string(out, key)?;
                if is_block(value) {
                    write!(out, ":\n{:1$}", "", indent + 2)?
                } else {
                    write!(out, ": ")?
                }
                write(out, value, indent + 2)
            })
        }
        Value::Array(items) if is_block(value) => {
            items.iter().enumerate().try_for_each(|(index, item)| {
                write!(out, "{:1$}- ", "", margin(index))?;
                write(out, item, indent + 2)
            })
        }
        Value::String(text) => write_string(out, text).and_then(|()| writeln!(out)),
        other => writeln!(out, "{other}"),
    }
}

fn is_block(value: &Value) -> bool {
    value.as_object().is_some_and(|entries| !entries.is_empty())
        || value.as_array().is_some_and(|items| !items.is_empty())
}

fn write_string(out: &mut dyn Write, text: &str) -> io::Result<()> {
    let keywords = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
        && !keywords.iter().any(|keyword| text.eq_ignore_ascii_case(keyword));
    if is_plain {
        out.write_all(text.as_bytes())
    } else {
        out.write_all(escape::yaml(&serde_json::to_string(text)?).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_character_is_one_escape_and_text_that_looks_like_one_stays() {
        let mut out = Vec::new();
        write_string(&mut out, "\u{e0041} \\udb40\\udc41").unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), r#""\U000e0041 \\udb40\\udc41""#);
    }
}
