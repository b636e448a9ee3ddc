//! The cases in `tests/field`, each against its opening comment.

use std::{fs, path::Path};

use readyline_probe_planner::check;
use readyline_proto::v1::Severity;

use crate::support::*;

#[test]
fn each_case_is_told_what_its_comment_says() {
    let cases =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/field/cases")).unwrap();
    let cases: Vec<_> = cases.map(|entry| entry.unwrap().path()).collect();
    assert_eq!(cases.len(), 65);
    for case in cases {
        let text = fs::read_to_string(&case).unwrap();
        let after =
            |mark: &'static str| text.lines().filter_map(move |line| line.strip_prefix(mark));
        let features = after("# FEATURE ").collect::<Vec<_>>().join(" ");
        let response = check(&request(&text, &features), |_| false, || {}).unwrap();
        if text.contains("# NO error and NO warning") {
            assert!(!response.workloads.is_empty() && all_alarms(&response).is_empty(), "{case:?}");
            continue;
        }
        let marks = [
            ("# ERROR on ", Severity::Error),
            ("# WARNING on ", Severity::Warning),
            ("# NOTE on ", Severity::Note),
        ];
        let wanted: Vec<_> = marks
            .iter()
            .flat_map(|&(mark, severity)| after(mark).map(move |path| (severity, path)))
            .collect();
        assert!(!wanted.is_empty(), "{case:?} expects nothing");
        for (severity, path) in wanted {
            let end = ["Probe", "lifecycle"]
                .iter()
                .find_map(|block| Some(path.find(block)? + block.len()));
            let mut found = response.workloads.iter().flat_map(|workload| &workload.diagnostics);
            let block = &path[..end.unwrap_or(path.len())];
            assert!(
                found.any(|found| found.severity() <= severity && found.path.starts_with(block)),
                "{case:?}: {path}"
            );
        }
    }
}
