//! Parses a program's flags, and reports a mistake without echoing anything harmful.

use std::{
    env,
    error::Error as _,
    ffi::OsString,
    io::{self, Write},
    process,
};

use clap::{
    builder::Styles,
    error::{ContextKind, ContextValue},
};

use crate::escape;

/// The program's flags. On a mistake, or for `--help`, it prints and ends the process.
///
/// A stray URL is not repeated in the error, since it may hold a password. An argument or a
/// variable with control characters is repeated with them escaped.
pub fn parse_flags<T: clap::Parser>() -> T {
    parse_flags_from(env::args_os().collect())
}

/// The same, for the program's own arguments in another order.
pub fn parse_flags_from<T: clap::Parser>(arguments: Vec<OsString>) -> T {
    let must_escape = input_needs_escape();
    // Without colours, every escape sequence in clap's message is the user's.
    let mut command = if must_escape { T::command().styles(Styles::plain()) } else { T::command() };
    let matches = command.try_get_matches_from_mut(arguments);
    let parsed = matches.and_then(|mut matches| {
        T::from_arg_matches_mut(&mut matches).map_err(|error| error.format(&mut command))
    });
    parsed.unwrap_or_else(|mut error| {
        if error.get(ContextKind::InvalidArg).is_some_and(|word| word.to_string().contains("://")) {
            error.insert(ContextKind::InvalidArg, ContextValue::String("(a URL)".to_owned()));
        }
        if !must_escape {
            error.exit()
        }
        let message = escaped_message(&error);
        _ = match error.use_stderr() {
            true => io::stderr().write_all(message.as_bytes()),
            false => io::stdout().write_all(message.as_bytes()),
        };
        process::exit(error.exit_code())
    })
}

/// `--help` shows the values of variables, so they count as well as the arguments.
fn input_needs_escape() -> bool {
    let ours =
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"READYLINE_"));
    env::args_os().chain(ours.map(|(_, value)| value)).any(|word| {
        let word = word.to_string_lossy();
        escape::text(&word) != word
    })
}

fn escaped_message(error: &clap::Error) -> String {
    let mut message = error.render().ansi().to_string();
    // What clap quotes is escaped first, so that its line breaks are not taken for clap's own.
    // Only the closing quote is matched, since a tip puts `-- ` after the opening one.
    let quoted = error.context().filter_map(|(_, value)| match value {
        ContextValue::String(word) => Some(format!("{word}'")),
        _ => None,
    });
    for text in error.source().map(ToString::to_string).into_iter().chain(quoted) {
        message = message.replace(&text, &escape::text(&text));
    }
    message.split('\n').map(escape::text).collect::<Vec<_>>().join("\n")
}
