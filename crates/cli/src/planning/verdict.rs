//! The exit status that a manifest's diagnostics call for.

use std::process::ExitCode;

use readyline_probe_planner::{Code, Level};
use readyline_proto::v1::{CompileResponse, Diagnostic, Severity};

/// Those about the files, then those of each workload.
pub(super) fn diagnostics(response: &CompileResponse) -> impl Iterator<Item = &Diagnostic> {
    response
        .diagnostics
        .iter()
        .chain(response.workloads.iter().flat_map(|workload| &workload.diagnostics))
}

pub(super) fn is_unreadable(diagnostic: &Diagnostic) -> bool {
    Code::named(&diagnostic.code).is_some_and(|code| code.level() == Level::Unreadable)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Fine = 0,
    Failed = 1,
    Unreadable = 2,
}

impl Verdict {
    pub(super) fn of<'d>(
        diagnostics: impl IntoIterator<Item = &'d Diagnostic>,
        strict: bool,
    ) -> Self {
        let verdict = |diagnostic: &Diagnostic| match diagnostic.severity() {
            _ if is_unreadable(diagnostic) => Self::Unreadable,
            Severity::Error => Self::Failed,
            Severity::Warning if strict => Self::Failed,
            _ => Self::Fine,
        };
        diagnostics.into_iter().map(verdict).max().unwrap_or(Self::Fine)
    }
}

impl From<Verdict> for ExitCode {
    fn from(verdict: Verdict) -> Self {
        Self::from(verdict as u8)
    }
}
