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
    refusals: usize,
}

impl Findings {
    pub(crate) fn add(
        &mut self,
        code: Code,
        path: impl Display,
        message: impl Display,
        fix: impl Display,
    ) {
        self.refusals += usize::from(code.level() == Level::Refusal);
        // Each level has its own allowance, so that a flood of notes cannot hide an error.
        let is_full = self.kept.len() >= limits::DIAGNOSTICS_PER_WORKLOAD
            && self.kept.iter().filter(|kept| kept.code.level() == code.level()).count()
                >= limits::DIAGNOSTICS_PER_WORKLOAD;
        if !is_full {
            let (path, message, fix) = (path.to_string(), message.to_string(), fix.to_string());
            self.kept.push(Finding { code, path, message, fix });
        }
    }

    /// How many reasons there are that the workload cannot be deployed.
    pub(crate) fn refusals(&self) -> usize {
        self.refusals
    }

    pub(crate) fn into_vec(self) -> Vec<Finding> {
        self.kept
    }
}
