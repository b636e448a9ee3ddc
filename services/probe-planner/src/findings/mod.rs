//! What the rules report, before it is given a line and a column.

mod codes;
mod remedy;
mod wording;

use std::fmt::Display;

pub use codes::{Code, Level};
pub(crate) use remedy::{Change, Remedy};
pub(crate) use wording::{did_you_mean, listed, quoted, shortened};

use readyline_proto::v1::Diagnostic;

use crate::{document::Source, limits};

#[derive(Debug)]
pub(crate) struct Finding {
    pub(crate) code: Code,
    pub(crate) path: String,
    pub(crate) message: String,
    pub(crate) fix: String,
    pub(crate) remedy: Remedy,
}

impl Finding {
    pub(crate) fn new(
        code: Code,
        path: impl Display,
        message: impl Display,
        fix: impl Display,
    ) -> Self {
        let (path, message, fix) = (path.to_string(), message.to_string(), fix.to_string());
        Self { code, path, message, fix, remedy: Remedy::Advice }
    }

    /// Whether it is about `path`, or about something within that.
    pub(crate) fn is_within(&self, path: &str) -> bool {
        self.path
            .strip_prefix(path)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    /// The diagnostic for this finding at byte `offset` of `source`, without its remedy.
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
            ..Diagnostic::default()
        }
    }
}

/// The findings of one workload.
#[derive(Debug)]
pub(crate) struct Findings {
    kept: Vec<Finding>,
    /// How many are kept, by `Code`. Which codes are silenced is known only later, so until then
    /// each has a whole level's allowance.
    kept_by_code: [u16; Code::ALL.len()],
    refusals: usize,
    never_ready: bool,
    /// What long delays and slow startup probes add to each start.
    pub(crate) lost_seconds: i32,
}

impl Default for Findings {
    fn default() -> Self {
        Self {
            kept: Vec::new(),
            kept_by_code: [0; Code::ALL.len()],
            refusals: 0,
            never_ready: false,
            lost_seconds: 0,
        }
    }
}

impl Findings {
    pub(crate) fn add(
        &mut self,
        code: Code,
        path: impl Display,
        message: impl Display,
        fix: impl Display,
    ) {
        self.add_fixable(code, path, message, fix, || Remedy::Advice);
    }

    pub(crate) fn add_fixable(
        &mut self,
        code: Code,
        path: impl Display,
        message: impl Display,
        fix: impl Display,
        remedy: impl FnOnce() -> Remedy,
    ) {
        self.refusals += usize::from(code.level() == Level::Refusal);
        let kept = &mut self.kept_by_code[code as usize];
        if usize::from(*kept) < limits::DIAGNOSTICS_PER_LEVEL {
            *kept += 1;
            self.kept.push(Finding { remedy: remedy(), ..Finding::new(code, path, message, fix) });
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.kept.iter()
    }

    /// Takes back those that turn out not to hold.
    pub(crate) fn discard(&mut self, mut is_void: impl FnMut(&Finding) -> bool) {
        for finding in self.kept.extract_if(.., |finding| is_void(finding)) {
            self.refusals -= usize::from(finding.code.level() == Level::Refusal);
            self.kept_by_code[finding.code as usize] -= 1;
        }
    }

    /// How many reasons there are that the workload cannot be deployed.
    pub(crate) fn refusals(&self) -> usize {
        self.refusals
    }

    /// Records that a finding is certain to keep the pod from ever being ready.
    pub(crate) fn mark_never_ready(&mut self) {
        self.never_ready = true;
    }

    pub(crate) fn is_never_ready(&self) -> bool {
        self.never_ready
    }

    /// Those to show. Each level has its own allowance, so that a flood of notes cannot hide an error.
    pub(crate) fn into_shown(mut self, is_silenced: impl Fn(Code) -> bool) -> Vec<Finding> {
        let mut shown = [0; Level::Note as usize + 1];
        self.kept.retain(|finding| !is_silenced(finding.code));
        self.kept.retain(|finding| {
            let shown = &mut shown[finding.code.level() as usize];
            *shown += 1;
            *shown <= limits::DIAGNOSTICS_PER_LEVEL
        });
        self.kept
    }
}
