//! Guesses from the command of an exec probe or hook: how long it may take.

const SHELLS: [&str; 6] = ["sh", "bash", "ash", "dash", "zsh", "ksh"];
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
/// What ends one command of a script.
const SEPARATORS: [char; 4] = [';', '&', '|', '\n'];
/// A bare number this large after an unknown program's `--timeout` is probably milliseconds.
const LIKELY_MILLISECONDS: f64 = 100.0;

/// The words of a command, with each separator as a word of its own.
fn words<'a>(command: &[&'a str]) -> Vec<&'a str> {
    let is_break = |c: char| {
        c.is_whitespace() || SEPARATORS.contains(&c) || matches!(c, '=' | '"' | '\'' | '(' | ')')
    };
    (command.iter().flat_map(|argument| argument.split_inclusive(is_break)))
        .flat_map(|piece| {
            let (word, end) = piece.split_at(piece.trim_end_matches(is_break).len());
            [word, if end.starts_with(SEPARATORS) { end } else { "" }]
        })
        .filter(|word| !word.is_empty())
        .collect()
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

/// The seconds that the command's `sleep`s add up to, along its longest branch.
pub(super) fn time_asleep(command: &[&str]) -> f64 {
    sleeps(&without_bounded(&words(command)).0)
}

/// The longest that the command allows itself, by its own timeouts and sleeps.
pub(super) fn time_allowed(command: &[&str]) -> f64 {
    let (words, bound) = without_bounded(&words(command));
    let (mut longest, mut client) = (sleeps(&words).max(bound), None);
    for (index, word) in words.iter().enumerate() {
        let next = words.get(index + 1).copied().unwrap_or_default();
        match word.strip_prefix('-') {
            Some(flag) => longest = longest.max(limit(client, flag, next).unwrap_or_default()),
            None => client = CLIENTS.iter().find(|known| known.name == program(word)).or(client),
        }
    }
    longest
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

/// Leaves out what runs under `timeout`, whose limits no longer count, and gives the longest such
/// bound. A bare `sleep` there is kept if it ends in time.
fn without_bounded<'a>(mut words: &[&'a str]) -> (Vec<&'a str>, f64) {
    let (mut kept, mut longest) = (Vec::new(), 0.0_f64);
    while let [word, rest @ ..] = words {
        words = rest;
        if program(word) != "timeout" {
            kept.push(*word);
            continue;
        }
        while let ["-s" | "-k" | "--signal" | "--kill-after", _, rest @ ..]
        | ["-t" | "-v" | "--verbose" | "--foreground" | "--preserve-status", rest @ ..] =
            words
        {
            words = rest;
        }
        let [time, bounded @ ..] = words else { break };
        // A limit of 0 is none.
        let Some(bound) = seconds(time).filter(|bound| *bound > 0.0) else { continue };
        longest = longest.max(bound);
        let end = match bounded {
            [sleep, time, ..] if program(sleep) == "sleep" && seconds(time) <= Some(bound) => 0,
            // Quotes are not followed, so a shell's script is taken to be all the rest.
            [shell, ..] if SHELLS.contains(&program(shell)) => bounded.len(),
            _ => bounded
                .iter()
                .position(|word| word.starts_with(SEPARATORS))
                .unwrap_or(bounded.len()),
        };
        words = &bounded[end..];
    }
    (kept, longest)
}

fn sleeps(words: &[&str]) -> f64 {
    // For each open `if` or `case`: the time before it, and its longest finished branch.
    let (mut open, mut sum) = (Vec::<(f64, f64)>::new(), 0.0_f64);
    for (index, &word) in words.iter().enumerate() {
        match (word, words.get(index + 1).copied()) {
            ("if" | "case", _) => open.push((std::mem::take(&mut sum), 0.0)),
            ("else" | "elif", _) | (";", Some(";")) => {
                if let Some((_, longest)) = open.last_mut() {
                    *longest = longest.max(std::mem::take(&mut sum));
                }
            }
            ("fi" | "esac", _) => {
                if let Some((before, longest)) = open.pop() {
                    sum = before + longest.max(sum);
                }
            }
            (_, Some(time)) if program(word) == "sleep" => sum += seconds(time).unwrap_or_default(),
            _ => {}
        }
    }
    open.iter().rfold(sum, |sum, (before, longest)| before + longest.max(sum))
}
