//! Backs up and restores with the manual's own lines, while a tracker goes on running.

use std::{fs, path::Path};

use readyline_integration::{App, Launcher, Postgres, eventually, pod, repository, run};
use rustix::process::Signal;
use tokio::process::Command;

const WEB: &str = "default/web";

/// Runs the block of docs/storage.md that follows `<!-- tested: NAME -->`.
async fn follow_manual(name: &str, folder: &Path, variables: &[(&str, String)]) {
    let page = fs::read_to_string(repository().join("docs/storage.md")).unwrap();
    let block = page.split_once(&format!("<!-- tested: {name} -->\n```sh\n")).unwrap().1;
    let mut shell = Command::new("sh");
    shell.args(["-ec", block.split_once("```").unwrap().0]).current_dir(folder);
    run(shell.envs(variables.iter().cloned())).await.ok();
}

/// `before` and `after` are revision-state's flag for its store, before and after the restore.
async fn assert_restores(engine: &str, variables: &[(&str, String)], before: &str, after: &str) {
    let folder = tempfile::tempdir().unwrap();
    let planner = Launcher::planner().start().await;
    let mut launcher = Launcher::state(planner.address);
    launcher.allow_loopback_backends().current_dir(&folder);
    let start_state = async |store: &str| launcher.clone().arg(store).start().await;
    let mut state = start_state(before).await;
    let tracker = Launcher::tracker(state.address).allow_loopback_backends().start().await;
    let router = tracker.router(WEB);
    let routes_to = async |apps: &[&App]| {
        eventually("the router has just these backends", async || {
            let routable = router.routable();
            let has = |app: &&App| routable.iter().any(|one| one.name == app.ip.to_string());
            routable.len() == apps.len() && apps.iter().all(has)
        })
        .await;
    };
    let [kept, removed, added, newest] = [(); 4].map(|()| App::default());
    for app in [&kept, &removed, &added, &newest] {
        app.listen(8080);
    }

    state.apply(&pod("web", "")).await;
    state.declare(WEB, kept.ip, "").await;
    state.declare(WEB, removed.ip, "").await;
    follow_manual(&format!("{engine} backup"), folder.path(), variables).await;
    state.cli(&format!("backend remove {WEB} {}", removed.ip)).await.ok();
    state.declare(WEB, added.ip, "").await;
    routes_to(&[&kept, &added]).await;

    state.process.stop(Signal::KILL).await;
    follow_manual(&format!("{engine} restore"), folder.path(), variables).await;
    // Unseen by the tracker, the restored history grows as long as the lost one.
    tracker.process.pause();
    let state = start_state(after).await;
    state.declare(WEB, newest.ip, "first").await;
    state.declare(WEB, newest.ip, "second").await;
    tracker.process.resume();

    routes_to(&[&kept, &removed, &newest]).await;
    assert_eq!(router.turns(kept.ip), [true], "a backend that both histories have stays routable");
}

#[tokio::test]
#[ignore = "needs sqlite3 on PATH"]
async fn a_tracker_follows_a_restored_sqlite_store() {
    assert_restores("sqlite", &[], "--data=readyline-data", "--data=readyline-data").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_tracker_follows_a_restored_postgres_store() {
    let postgres = Postgres::start().await;
    let (old, new) = (postgres.url(), Postgres::url_at(postgres.address(), "restored"));
    let flags = [&old, &new].map(|url| format!("--database-url={url}"));
    let variables = [("READYLINE_DATABASE_URL", old), ("RESTORED_URL", new)];
    assert_restores("postgres", &variables, &flags[0], &flags[1]).await;
}

#[tokio::test]
async fn a_copy_of_the_file_alone_is_a_backup_once_up_has_stopped() {
    let [data, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut server = Launcher::up().arg("--data").arg(data.path()).start().await;
    let app = App::default();
    server.apply(&pod("web", "")).await;
    server.declare(WEB, app.listen(8080).ip, "").await;
    server.router(WEB).ready(app.ip).await;
    assert!(server.process.stop(Signal::TERM).await.success());

    fs::copy(data.path().join("readyline.db"), copy.path().join("readyline.db")).unwrap();
    let restored = Launcher::up().arg("--data").arg(copy.path()).start().await;
    assert!(restored.cli("backend list").await.ok().contains(&app.ip.to_string()));
}
