//! curl exits with 0 whatever the HTTP status, unless it is told otherwise.

use super::{Call, Step};

/// Short options that take a value, which may follow in the same word.
const WITH_VALUE: &str = "AbcCdDeEFHKmoPQrtTuUwxXyYz";

impl Step {
    /// Whether it runs a curl of which neither the status nor the output is looked at.
    pub(crate) fn has_unchecked_curl(&self) -> bool {
        match self {
            Self::Call(call) => {
                call.program() == "curl" && !call.saves_output && ignores_status(call)
            }
            Self::Pipe(steps) => steps.last().is_some_and(Self::has_unchecked_curl),
            Self::Captured(_) | Self::Background(_) => false,
            _ => self.children().iter().any(Self::has_unchecked_curl),
        }
    }
}

fn ignores_status(call: &Call) -> bool {
    let words = &call.words[1..];
    let may_check = |(index, word): (usize, &String)| {
        let is_saved = |attached: &str| {
            let file = if attached.is_empty() {
                words.get(index + 1).map_or("", String::as_str)
            } else {
                attached
            };
            file != "-" && !file.starts_with("/dev/")
        };
        match (word.strip_prefix("--"), word.strip_prefix('-')) {
            (Some("output" | "dump-header"), _) => is_saved(""),
            (Some(name), _) => {
                matches!(name, "fail" | "fail-with-body" | "config" | "remote-name" | "version")
            }
            (None, Some(letters)) => {
                let (switches, rest) = letters
                    .split_at(letters.find(|c| WITH_VALUE.contains(c)).unwrap_or(letters.len()));
                switches.contains(['f', 'O', 'V'])
                    || rest.starts_with('K')
                    || rest.strip_prefix(['o', 'D']).is_some_and(is_saved)
            }
            // A variable may hold options, and other protocols have no status.
            (None, None) => {
                let upper = word.to_ascii_uppercase();
                word.starts_with('$')
                    && ["OPT", "ARG", "FLAG", "@"].iter().any(|part| upper.contains(part))
                    || word.split_once("://").is_some_and(|(scheme, _)| {
                        !scheme.starts_with("http") && !scheme.contains('$')
                    })
            }
        }
    };
    !words.is_empty() && !words.iter().enumerate().any(may_check)
}
