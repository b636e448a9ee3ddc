//! Diagnostics in the forms that CI systems read.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use readyline_probe_planner::{Code, Fixer, Replacement, file_text};
use readyline_proto::v1::{CompileResponse, Diagnostic, ManifestFile, Severity};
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

/// A GitHub Actions workflow command that annotates the diagnostic's line. GitHub shows the first
/// 10 errors and 10 warnings of a step.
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

pub(super) fn sarif(response: &CompileResponse, files: &[ManifestFile]) -> Value {
    let files_by_name: HashMap<&str, &ManifestFile> =
        files.iter().map(|file| (&*file.name, file)).collect();
    let (all, mut results) = (diagnostics(response).collect::<Vec<_>>(), Vec::new());
    for of_one_file in all.chunk_by(|a, b| a.file == b.file) {
        let has_edits = of_one_file.iter().any(|found| !found.edits.is_empty());
        let file = files_by_name.get(&*of_one_file[0].file).filter(|_| has_edits);
        let text = file.map(|file| file_text(file)).unwrap_or_default();
        let line_starts: Vec<usize> =
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        let mut fixer = Fixer::new(&text);
        for found in of_one_file {
            let replacements =
                (!found.edits.is_empty()).then(|| fixer.replacements(found).ok()).flatten();
            let in_sarif =
                |replacement: &Replacement| sarif_replacement(replacement, &text, &line_starts);
            results
                .push(sarif_result(found, replacements.iter().flatten().map(in_sarif).collect()));
        }
    }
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
            "results": results,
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

fn sarif_replacement(replacement: &Replacement, text: &str, line_starts: &[usize]) -> Value {
    let [start, end] = [replacement.range.start, replacement.range.end].map(|offset| {
        let line = line_starts.partition_point(|start| *start <= offset);
        (line, text[line_starts[line - 1]..offset].chars().count() + 1)
    });
    json!({
        "deletedRegion": {"startLine": start.0, "startColumn": start.1, "endLine": end.0, "endColumn": end.1},
        "insertedContent": {"text": replacement.text},
    })
}

fn sarif_result(diagnostic: &Diagnostic, replacements: Vec<Value>) -> Value {
    let scheme = if diagnostic.file.starts_with('/') { "file://" } else { "" };
    let mut location = json!({"physicalLocation": {
        "artifactLocation": {"uri": format!("{scheme}{}", utf8_percent_encode(path(diagnostic), ESCAPED_IN_URI))},
        "region": {"startLine": diagnostic.line, "startColumn": diagnostic.column},
    }});
    if !diagnostic.path.is_empty() {
        location["logicalLocations"] = json!([{"fullyQualifiedName": diagnostic.path}]);
    }
    let mut result = json!({
        "ruleId": diagnostic.code,
        "level": sarif_level(diagnostic.severity()),
        "message": {"text": text(diagnostic)},
        "locations": [location],
    });
    if !replacements.is_empty() {
        let file = &location["physicalLocation"]["artifactLocation"];
        result["fixes"] = json!([{
            "description": {"text": diagnostic.fix},
            "artifactChanges": [{"artifactLocation": file, "replacements": replacements}],
            "properties": {"edits": diagnostic.edits},
        }]);
    }
    result
}
