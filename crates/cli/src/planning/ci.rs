//! Diagnostics in the forms that CI systems read.

use std::io::{self, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use readyline_probe_planner::Code;
use readyline_proto::v1::{CompileResponse, Diagnostic, Severity};
use readyline_serve::escape;
use serde_json::{Value, json};

use super::verdict::diagnostics;

const SARIF_SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED_IN_URI: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn text(diagnostic: &Diagnostic) -> String {
    format!("{}. Fix: {}", diagnostic.message, diagnostic.fix)
}

/// CI systems match a finding to a file by its path from the root of the repository.
fn path(diagnostic: &Diagnostic) -> &str {
    diagnostic.file.trim_start_matches("./")
}

/// A GitHub Actions workflow command that annotates the diagnostic's line.
pub(super) fn write_annotation(out: &mut dyn Write, diagnostic: &Diagnostic) -> io::Result<()> {
    let command = match diagnostic.severity() {
        Severity::Error => "error",
        Severity::Warning => "warning",
        _ => "notice",
    };
    let data = |text: &str| escape::text(text).replace('%', "%25");
    let file = data(path(diagnostic)).replace(':', "%3A").replace(',', "%2C");
    let Diagnostic { line, column, code, .. } = diagnostic;
    writeln!(
        out,
        "::{command} file={file},line={line},col={column},title={code}::{}",
        data(&text(diagnostic))
    )
}

pub(super) fn sarif(response: &CompileResponse) -> Value {
    json!({
        "$schema": SARIF_SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "readyline",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Code::ALL.iter().copied().map(sarif_rule).collect::<Value>(),
            }},
            "columnKind": "unicodeCodePoints",
            "results": diagnostics(response).map(sarif_result).collect::<Value>(),
        }],
    })
}

fn sarif_level(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        _ => "note",
    }
}

fn sarif_rule(code: Code) -> Value {
    json!({
        "id": code.name(),
        "shortDescription": {"text": code.summary()},
        "fullDescription": {"text": code.explanation()},
        "help": {"text": code.explanation(), "markdown": code.explanation()},
        "defaultConfiguration": {"level": sarif_level(code.level().severity()), "enabled": !code.is_optional()},
    })
}

fn sarif_result(diagnostic: &Diagnostic) -> Value {
    let scheme = if diagnostic.file.starts_with('/') { "file://" } else { "" };
    let mut location = json!({"physicalLocation": {
        "artifactLocation": {"uri": format!("{scheme}{}", utf8_percent_encode(path(diagnostic), ESCAPED_IN_URI))},
        "region": {"startLine": diagnostic.line, "startColumn": diagnostic.column},
    }});
    if !diagnostic.path.is_empty() {
        location["logicalLocations"] = json!([{"fullyQualifiedName": diagnostic.path}]);
    }
    json!({
        "ruleId": diagnostic.code,
        "level": sarif_level(diagnostic.severity()),
        "message": {"text": text(diagnostic)},
        "locations": [location],
    })
}
