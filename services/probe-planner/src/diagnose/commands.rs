//! Guesses from the command of an exec probe or hook: how long it may take.

const SHELLS: [&str; 6] = ["sh", "bash", "ash", "dash", "zsh", "ksh"];
/// Flags of well-known programs that bound the whole call, in seconds.
const LIMITS: [(&str, &str); 7] = [
    ("curl", "m"),
    ("curl", "max-time"),
    ("wget", "T"),
    ("nc", "w"),
    ("pg_isready", "t"),
    ("ping", "w"),
    ("ping", "W"),
];
/// A bare number this large after an unknown program's `--timeout` is probably milliseconds.
const LIKELY_MILLISECONDS: f64 = 100.0;

fn words<'a>(command: &'a [&str]) -> impl Iterator<Item = &'a str> {
    let is_break =
        |c: char| c.is_whitespace() || matches!(c, ';' | '&' | '|' | '=' | '"' | '\'' | '(' | ')');
    command
        .iter()
        .flat_map(move |argument| argument.split(is_break))
        .filter(|word| !word.is_empty())
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

pub(super) fn uses_shell(command: &[&str]) -> bool {
    command.iter().any(|word| SHELLS.contains(&program(word)))
}

/// Reads `8`, `1.5s`, `500ms`, `2m` and `1h30m` as seconds.
pub(super) fn seconds(text: &str) -> Option<f64> {
    let bare = text.parse().ok().filter(|number: &f64| number.is_finite());
    bare.or_else(|| Some(humantime::parse_duration(text).ok()?.as_secs_f64()))
}

/// The seconds that the command's `sleep`s add up to.
pub(super) fn time_asleep(command: &[&str]) -> f64 {
    let pairs = words(command).zip(words(command).skip(1));
    pairs
        .filter(|(word, _)| program(word) == "sleep")
        .filter_map(|(_, time)| seconds(time))
        .fold(0.0, |sum, time| sum + time)
}

/// The longest that the command allows itself, by its own timeouts and sleeps.
pub(super) fn time_allowed(command: &[&str]) -> f64 {
    let (mut longest, mut running) = (time_asleep(command), "");
    for (word, next) in words(command).zip(words(command).skip(1)) {
        let time = match word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) {
            Some(flag) if LIMITS.contains(&(running, flag)) => seconds(next),
            Some(flag) if flag.ends_with("timeout") => seconds(next)
                .filter(|time| *time < LIKELY_MILLISECONDS || next.ends_with(['s', 'm'])),
            None if program(word) == "timeout" => seconds(next),
            None if LIMITS.iter().any(|(known, _)| *known == program(word)) => {
                running = program(word);
                None
            }
            _ => None,
        };
        longest = longest.max(time.unwrap_or_default());
    }
    longest
}
