//! How long a command may take, by its own sleeps and timeouts.

use super::{Call, Step};

/// A well-known program with a flag that bounds the whole call, in seconds.
struct Client {
    name: &'static str,
    limit_letters: &'static str,
    /// Flags without a value, which may stand before that letter in one word.
    switches: &'static str,
}

const CLIENTS: [Client; 5] = [
    Client { name: "curl", limit_letters: "m", switches: "fsSkLIivqg46" },
    Client { name: "wget", limit_letters: "T", switches: "qS46" },
    Client { name: "nc", limit_letters: "w", switches: "zvnu46" },
    Client { name: "pg_isready", limit_letters: "t", switches: "q" },
    Client { name: "ping", limit_letters: "wW", switches: "qn46" },
];
/// A bare number this large after an unknown program's `--timeout` is probably milliseconds.
const LIKELY_MILLISECONDS: f64 = 100.0;

/// Reads `8`, `1.5s`, `500ms`, `2m` and `1h30m` as seconds.
pub(crate) fn seconds(text: &str) -> Option<f64> {
    let bare = text.parse().ok().filter(|number: &f64| number.is_finite());
    bare.or_else(|| Some(humantime::parse_duration(text).ok()?.as_secs_f64()))
}

impl Step {
    /// The seconds that its `sleep`s add up to, along its longest branch.
    pub(crate) fn time_asleep(&self) -> f64 {
        self.asleep(self.any(&|step| step.calls("wait")))
    }

    fn asleep(&self, waits: bool) -> f64 {
        let children = || self.children().iter().map(|step| step.asleep(waits));
        match self {
            Self::Call(call) if call.program() == "sleep" => {
                call.words.get(1).and_then(|time| seconds(time)).unwrap_or_default()
            }
            Self::Background(_) if !waits => 0.0,
            Self::Either(_) | Self::Pipe(_) => children().fold(0.0, f64::max),
            Self::Bounded(bound, step) => step.asleep(waits).min(*bound),
            _ => children().fold(0.0, |sum, time| sum + time),
        }
    }

    /// The longest that it allows itself.
    pub(crate) fn time_allowed(&self) -> f64 {
        self.time_asleep().max(self.longest_limit())
    }

    fn longest_limit(&self) -> f64 {
        match self {
            Self::Call(call) => own_limit(call),
            Self::Bounded(bound, _) => *bound,
            Self::Background(_) => 0.0,
            _ => self.children().iter().map(Self::longest_limit).fold(0.0, f64::max),
        }
    }
}

fn own_limit(call: &Call) -> f64 {
    let client = CLIENTS.iter().find(|known| known.name == call.program());
    let limits = call.words.iter().enumerate().filter_map(|(index, word)| {
        let next = call.words.get(index + 1).map_or("", String::as_str);
        let (flag, value) = word.split_once('=').unwrap_or((word, next));
        limit(client, flag.strip_prefix('-')?, value)
    });
    limits.fold(0.0, f64::max)
}

/// The seconds that `flag`, given without its first hyphen, allows.
fn limit(client: Option<&Client>, flag: &str, next: &str) -> Option<f64> {
    if flag.ends_with("timeout") {
        return seconds(next)
            .filter(|time| *time < LIKELY_MILLISECONDS || next.ends_with(['s', 'm']));
    }
    let client = client?;
    if (client.name, flag) == ("curl", "-max-time") {
        return seconds(next);
    }
    let attached = (flag.trim_start_matches(|c| client.switches.contains(c)))
        .strip_prefix(|c| client.limit_letters.contains(c))?;
    seconds(if attached.is_empty() { next } else { attached })
}
