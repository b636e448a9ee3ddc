//! Puts a manifest's own text into a message, short and harmless.

use std::fmt::{self, Display};

/// Above the longest DNS label, so that a valid name is never cut.
const LONGEST_QUOTE: usize = 80;
const LONGEST_LIST: usize = 8;

/// `text` with control characters escaped, and cut if it is long.
pub(crate) fn shortened(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        let kept = &text[..text.floor_char_boundary(LONGEST_QUOTE)];
        write!(f, "{}{}", kept.escape_debug(), if kept.len() < text.len() { "..." } else { "" })
    })
}

pub(crate) fn quoted(text: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "\"{}\"", shortened(text)))
}

/// The first few of `items`, with commas between them.
pub(crate) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<_> =
        items.by_ref().take(LONGEST_LIST).map(|item| item.to_string()).collect();
    shown.extend(items.next().map(|_| "...".to_owned()));
    shown.join(", ")
}

/// The one of `known` that `written` is most likely a misspelling or a shortening of.
pub(crate) fn did_you_mean<'k>(
    written: &str,
    known: impl IntoIterator<Item = &'k str>,
) -> Option<&'k str> {
    if written.len() > LONGEST_QUOTE {
        return None;
    }
    let written = written.to_ascii_lowercase();
    let most_edits = (written.len() / 4).max(1);
    let distance = |candidate: &str| {
        let candidate = candidate.to_ascii_lowercase();
        let length_gap = written.len().abs_diff(candidate.len());
        if written.len() >= 3 && (candidate.starts_with(&written) || candidate.ends_with(&written))
        {
            return Some(length_gap);
        }
        let edits = (length_gap <= most_edits).then(|| strsim::osa_distance(&written, &candidate));
        edits.filter(|edits| *edits <= most_edits)
    };
    known
        .into_iter()
        .filter_map(|candidate| Some((distance(candidate)?, candidate)))
        .min()
        .map(|best| best.1)
}
