//! Escapes text from manifests, clusters and callers before it is printed or logged, so that a
//! terminal or a CI runner shows it and does not act on it.

use std::{
    borrow::Cow,
    fmt::{self, Write},
};

/// GitHub's runner acts on this anywhere in a line of a job's log.
const WORKFLOW_COMMAND: &str = "##[";

/// `text` on one line, with escapes as in Rust: `\n`, `\u{202e}`.
pub fn text(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) && !text.contains(WORKFLOW_COMMAND) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    Cow::Owned(escaped.replace(WORKFLOW_COMMAND, "##\\["))
}

/// The JSON document `json` with `\uXXXX` escapes, so that it parses to the same value.
///
/// A serializer has already escaped the ASCII control characters in strings, and those that are
/// left are its layout. Everything that this escapes can only be inside a string.
pub fn json(json: &str) -> Cow<'_, str> {
    in_strings(json, |c, out| {
        c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}"))
    })
}

/// The same for JSON that is to be read as YAML, which has no surrogate pairs.
pub fn yaml(json: &str) -> Cow<'_, str> {
    in_strings(json, |c, out| match u32::from(c) {
        code @ ..=0xffff => write!(out, "\\u{code:04x}"),
        code => write!(out, "\\U{code:08x}"),
    })
}

fn in_strings(json: &str, escape: impl Fn(char, &mut String) -> fmt::Result) -> Cow<'_, str> {
    // These searches take whole words at a time, and most documents pass them.
    if json.is_ascii() && !json.contains('\x7f') && !json.contains(WORKFLOW_COMMAND) {
        return Cow::Borrowed(json);
    }
    let (mut escaped, mut copied) = (String::new(), 0);
    for (at, found) in json.match_indices(|c: char| c == '#' || c > '~') {
        if json[at..].starts_with(WORKFLOW_COMMAND) || found.contains(needs_escape) {
            escaped.push_str(&json[copied..at]);
            found.chars().for_each(|c| _ = escape(c, &mut escaped));
            copied = at + found.len();
        }
    }
    if copied == 0 { Cow::Borrowed(json) } else { Cow::Owned(escaped + &json[copied..]) }
}

/// Joiners and variation selectors are left alone, because ordinary words and emoji need them.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            // Line and paragraph separators, and the marks that reorder text.
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{206f}' | '\u{61c}' | '\u{200e}' | '\u{200f}'
            // Invisible characters, and the marks that hide text.
            | '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}'
            | '\u{17b4}' | '\u{17b5}' | '\u{180e}'
            | '\u{ad}' | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' | '\u{e0000}'..='\u{e007f}'
        )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn controls_become_visible_and_other_text_stays() {
        assert_eq!(text("é\u{1b}[2J\n\u{7f}\u{202e}"), r"é\u{1b}[2J\n\u{7f}\u{202e}");
        assert_eq!(text("\u{ad}\u{3164}\u{e0041}"), r"\u{ad}\u{3164}\u{e0041}");
        assert_eq!(text("a ###[error]"), r"a ###\[error]");
        assert!(matches!(text("準備 👩\u{200d}💻 #1"), Cow::Borrowed(_)));
    }

    #[test]
    fn json_parses_to_the_same_value_whatever_character_it_holds() {
        let all: String = ('\0'..='\u{1ffff}').chain("\u{e0041}\\\u{9b}\\###[".chars()).collect();
        let value = json!({ all.clone(): [all] });
        let pretty = serde_json::to_string_pretty(&value).unwrap();
        let escaped = json(&pretty);
        assert!(escaped.split('\n').all(|line| text(line) == line));
        assert!(serde_json::from_str::<Value>(&escaped).unwrap() == value);
    }
}
