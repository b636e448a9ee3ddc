//! What the checks found, and how it is printed.

use std::{fmt::Display, io};

use readyline_serve::error_chain;
use serde::Serialize;

use crate::{cluster::is_forbidden, print};

/// Another `install` line than the user's own could take away TLS, roles or a component.
pub(super) const REINSTALL: &str =
    "Apply your own `readyline install` line or overlay again, with all its flags.";

pub(super) fn add_component(name: &str) -> String {
    format!("Add the component {name} to those that you have, and install again.")
}

/// Of a list of names in one message.
const NAMES_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    /// The user lacks a right that the check needs, or what it asks is down.
    Skipped,
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    /// Stable, unlike the sentences.
    check: &'static str,
    status: Status,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    remedy: String,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct Report {
    /// No check failed.
    pub(super) passed: bool,
    checks: Vec<Finding>,
}

/// Where one check adds its findings.
pub(super) struct Findings<'a> {
    check: &'static str,
    report: &'a mut Report,
}

impl Report {
    /// A check that cannot finish is reported, and the others go on.
    pub(super) async fn run(
        &mut self,
        check: &'static str,
        body: impl AsyncFnOnce(&mut Findings<'_>) -> anyhow::Result<()>,
    ) {
        let mut findings = Findings { check, report: self };
        match body(&mut findings).await {
            Ok(()) => {}
            Err(error) if is_forbidden(&error) => {
                findings.skip(error_chain(&*error), "Run this as a user who has that right.");
            }
            Err(error) => findings.fail(
                error_chain(&*error),
                "The check could not finish. Mend that, and run it again.",
            ),
        }
    }

    pub(super) fn conclude(&mut self, is_strict: bool) {
        let passes =
            |status: Status| status == Status::Ok || (status != Status::Failure && !is_strict);
        self.passed = self.checks.iter().all(|finding| passes(finding.status));
    }

    pub(super) fn print(&self) -> io::Result<()> {
        for Finding { check, status, message, remedy } in &self.checks {
            let word = match status {
                Status::Ok => "ok",
                Status::Skipped => "SKIP",
                Status::Warning => "WARN",
                Status::Failure => "FAIL",
            };
            print::line(format_args!("{word:<4}  {check:<12}  {message}"))?;
            if !remedy.is_empty() {
                print::line(format_args!("{:20}{remedy}", ""))?;
            }
        }
        let count = |status: Status| self.checks.iter().filter(|it| it.status == status).count();
        let [ok, warned, skipped, failed] =
            [Status::Ok, Status::Warning, Status::Skipped, Status::Failure].map(count);
        print::line("")?;
        print::line(format_args!(
            "{ok} ok, {warned} to look at, {skipped} skipped, {failed} failed"
        ))
    }
}

impl Findings<'_> {
    pub(super) fn ok(&mut self, message: impl Display) {
        self.add(Status::Ok, message, "");
    }

    pub(super) fn skip(&mut self, message: impl Display, remedy: impl Display) {
        self.add(Status::Skipped, message, remedy);
    }

    pub(super) fn warn(&mut self, message: impl Display, remedy: impl Display) {
        self.add(Status::Warning, message, remedy);
    }

    pub(super) fn fail(&mut self, message: impl Display, remedy: impl Display) {
        self.add(Status::Failure, message, remedy);
    }

    pub(super) fn add(&mut self, status: Status, message: impl Display, remedy: impl Display) {
        let (message, remedy) = (message.to_string(), remedy.to_string());
        self.report.checks.push(Finding { check: self.check, status, message, remedy });
    }

    /// Adds `message` as a pass, unless this check has found something.
    pub(super) fn otherwise_ok(&mut self, message: impl Display) {
        if self.report.checks.iter().all(|finding| finding.check != self.check) {
            self.ok(message);
        }
    }
}

/// The first few of `names`, and how many more there are.
pub(super) fn some_of(names: impl IntoIterator<Item = impl Display>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    match names.split_at_checked(NAMES_SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
