//! Which flags were typed, as against taken from a variable or a default.

use clap::{ArgMatches, Args, Command, Error, FromArgMatches, Id, parser::ValueSource};

/// Flatten it before the fields that it is asked about, since parsing a field consumes its match.
#[derive(Clone, Debug)]
pub(crate) struct ExplicitFlags(Vec<Id>);

impl ExplicitFlags {
    pub(crate) fn has(&self, field: &str) -> bool {
        self.0.iter().any(|id| id == field)
    }
}

impl FromArgMatches for ExplicitFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let is_typed =
            |id: &&Id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine);
        Ok(Self(matches.ids().filter(is_typed).cloned().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|typed| *self = typed)
    }
}

impl Args for ExplicitFlags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
