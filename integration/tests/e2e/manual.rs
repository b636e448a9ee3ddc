//! Runs the manual's grpcurl lines as they are printed.

use readyline_integration::{App, Readyline, repository, run};

/// The marker of what a block's output must hold: `<!-- prints: TEXT -->` on the line before it.
const PRINTS: &str = "<!-- prints: ";

#[tokio::test]
#[ignore = "needs grpcurl on PATH"]
async fn an_operator_can_do_everything_with_grpcurl() {
    let (server, app) = (Readyline::up(&[]).await, App::default());
    app.listen(8080);
    let page = std::fs::read_to_string(repository().join("docs/api.md")).unwrap();
    let page = page
        .replace("127.0.0.1:7470", &server.address.to_string())
        .replace("127.0.0.1", &app.ip.to_string());
    let blocks: Vec<&str> = page.split(PRINTS).skip(1).collect();
    assert_eq!(blocks.len(), page.matches("```sh").count(), "a block is not checked");
    assert!(blocks.len() >= 8);

    for block in blocks {
        let (expected, rest) = block.split_once(" -->\n```sh\n").unwrap();
        let script = rest.split_once("```").unwrap().0;
        let mut shell = tokio::process::Command::new("sh");
        let done = run(shell.args(["-ec", script]).current_dir(repository())).await;
        let output = format!("{}{}", done.stdout, done.stderr);
        assert!(output.contains(expected), "{script} did not print {expected}:\n{output}");
        // The manual ends its streams with -max-time, which grpcurl reports as a failure.
        assert!(done.status == 0 || script.contains("-max-time"), "{script} failed:\n{output}");
    }
}
