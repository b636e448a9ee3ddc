//! Hides the values of headers and variables in a line of a manifest, since they may be secrets.

const KEY: &str = "value";
const QUOTES: [char; 3] = ['"', '\'', '\\'];
const BLANKS: [char; 2] = [' ', '\t'];

/// `line` with a star for each character of what follows a `value` key, so that columns stay.
pub(super) fn masked(line: &str) -> String {
    let indent = line.len() - line.trim_start_matches([' ', '\t', '-', '"', '\'']).len();
    let (mut shown, mut done) = (String::with_capacity(line.len()), 0);
    for (at, _) in line.match_indices(KEY) {
        if at < done || line[..at].ends_with(char::is_alphanumeric) {
            continue;
        }
        let after_key = line[at + KEY.len()..].trim_start_matches(QUOTES);
        let Some(rest) = after_key.trim_start_matches(BLANKS).strip_prefix(':') else { continue };
        let rest = rest.trim_start_matches(BLANKS);
        // Outside brackets, a comma is part of the value.
        let value = if at == indent { rest } else { flow_value(rest) };
        let start = line.len() - rest.len();
        shown.push_str(&line[done..start]);
        shown.extend(value.chars().map(|_| '*'));
        done = start + value.len();
    }
    shown + &line[done..]
}

/// The start of `text`, up to the comma or bracket that ends a value within brackets.
fn flow_value(text: &str) -> &str {
    let (mut quote, mut depth, mut previous) = (None, 0_usize, ' ');
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some('"'), '\\') => _ = characters.next(),
            (Some(open), _) if open == character => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') if !previous.is_alphanumeric() => quote = Some(character),
            (None, '[' | '{') => depth += 1,
            (None, ',' | ']' | '}') if depth == 0 => return &text[..at],
            (None, ']' | '}') => depth -= 1,
            _ => {}
        }
        previous = character;
    }
    text
}
