//! What the rules report, before it is given a line and a column.

mod codes;
mod wording;

use std::fmt::Display;

pub use codes::{Code, Level};
pub(crate) use wording::{did_you_mean, listed, quoted, shortened};

use readyline_proto::v1::Diagnostic;

use crate::{document::Source, limits};

#[derive(Debug)]
pub(crate) struct Finding {
    pub(crate) code: Code,
    pub(crate) path: String,
    pub(crate) message: String,
    pub(crate) fix: String,
}

impl Finding {
    /// The diagnostic for this finding at byte `offset` of `source`.
    pub(crate) fn at(self, source: &Source<'_>, offset: usize) -> Diagnostic {
        let position = source.position(offset);
        Diagnostic {
            severity: self.code.level().severity().into(),
            code: self.code.name().to_owned(),
            path: self.path,
            message: self.message,
            fix: self.fix,
            file: source.name.to_owned(),
            line: position.line,
            column: position.column,
        }
    }
}

/// The findings of one workload.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    kept: Vec<Finding>,
    /// How many were reported, by `Level`. Each level has its own allowance, so that a flood of
    /// notes cannot hide an error.
    reported: [usize; Level::Note as usize + 1],
}

impl Findings {
    pub(crate) fn add(
        &mut self,
        code: Code,
        path: impl Display,
        message: impl Display,
        fix: impl Display,
    ) {
        let reported = &mut self.reported[code.level() as usize];
        *reported += 1;
        if *reported <= limits::DIAGNOSTICS_PER_LEVEL {
            let (path, message, fix) = (path.to_string(), message.to_string(), fix.to_string());
            self.kept.push(Finding { code, path, message, fix });
        }
    }

    /// How many reasons there are that the workload cannot be deployed.
    pub(crate) fn refusals(&self) -> usize {
        self.reported[Level::Refusal as usize]
    }

    pub(crate) fn into_vec(self) -> Vec<Finding> {
        self.kept
    }
}
