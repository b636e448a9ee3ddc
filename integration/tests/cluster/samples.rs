//! The manual's samples of the commands that need no cluster.

use std::{fs, path::Path};

use readyline_integration::{
    App, Readyline, Terminal, binary, cluster::in_own_network, repository, run,
};
use tokio::process::Command;

#[tokio::test]
#[ignore = "needs kubectl, unshare and ip on PATH"]
async fn the_samples_on_one_machine_are_true() {
    binary("readyline");
    // In a network of its own, since the samples use the default ports.
    in_own_network(async {
        let (terminal, app) = (Terminal::new(Path::new("none")), App::at([127, 0, 0, 1].into()));
        app.listen(8080);
        terminal.follow("docs/commands.md", |part| part == "With no server").await;
        let _server = Readyline::up_at(([127, 0, 0, 1], 7470).into(), &[]).await;
        terminal.follow("docs/commands.md", |part| part == "On one machine").await;
    })
    .await;
}

#[tokio::test]
async fn every_command_has_a_sample() {
    let pages = ["commands", "tutorial", "planning"]
        .map(|page| fs::read_to_string(repository().join(format!("docs/{page}.md"))).unwrap())
        .concat();
    let typed: Vec<&str> = pages.lines().filter(|line| line.starts_with("$ ")).collect();
    let help = run(Command::new(binary("readyline")).arg("--help")).await.ok();
    let listed =
        help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let commands: Vec<&str> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.contains(&"why"), "{help}");
    for command in commands {
        assert!(
            typed.iter().any(|line| line.contains(&format!("readyline {command}"))),
            "{command} has no sample"
        );
    }
}
