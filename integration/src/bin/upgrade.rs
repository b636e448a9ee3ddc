//! Upgrades from an earlier release's binaries to these, one process at a time and under steady
//! requests, on SQLite and on PostgreSQL. `release/upgrade` builds both and runs this.
//!
//! After each step it replaces every Pod, so each mix of releases must plan, route and record a
//! start. The router is the earlier release's throughout.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use clap::Parser;
use readyline_integration::{
    App, Launcher, Postgres, Process, Readyline, binary,
    cluster::{Cluster, app_container, deployment},
    eventually, example, free_address,
    routers::{Steady, Tally, front},
    run,
};
use rustix::process::Signal;
use serde_json::Value;
use tokio::process::Command;

const WEB: &str = "default/web";
const REPLICAS: u32 = 2;
/// What the store is asked for, and the key of the list in each answer.
const LISTS: [(&str, &str); 3] =
    [("revisions", "revisions"), ("backend list", "backends"), ("history", "startups")];

#[derive(Parser)]
struct Flags {
    /// A folder with the earlier release's readyline, its three servers and example-router
    earlier: PathBuf,
}

#[tokio::main]
async fn main() {
    let (earlier, data) = (Flags::parse().earlier, tempfile::tempdir().unwrap());
    upgrade(&earlier, "SQLite", &format!("--data={}", data.path().display()), 1).await;
    let postgres = Postgres::start().await;
    upgrade(&earlier, "PostgreSQL", &format!("--database-url={}", postgres.url()), 2).await;
}

async fn cli(program: &Path, line: &str, server: &Launcher) -> String {
    run(Command::new(program).args(line.split(' ')).arg(format!("--server={}", server.address())))
        .await
        .ok()
}

/// Every stored object, as `program` prints it. A new planner compiles each plan again.
async fn stored(program: &Path, store: &Launcher) -> BTreeSet<String> {
    let mut objects = BTreeSet::new();
    for (line, key) in LISTS {
        let answer: Value =
            serde_json::from_str(&cli(program, &format!("{line} -o json"), store).await).unwrap();
        for mut object in answer[key].as_array().cloned().unwrap_or_default() {
            object
                .as_object_mut()
                .unwrap()
                .retain(|key, _| key != "plan" && key != "plannerVersion");
            objects.insert(object.to_string());
        }
    }
    objects
}

async fn upgrade(earlier: &Path, engine: &str, database: &str, store_replicas: usize) {
    let (cluster, planner) = (Cluster::start().await, Launcher::planner());
    let store =
        || Launcher::state(planner.address()).arg(database).allow_loopback_backends().clone();
    let stores: Vec<Launcher> = (0..store_replicas).map(|_| store()).collect();
    let store_service = front(stores.iter().map(Launcher::address).collect()).await;
    let tracker = || {
        let mut tracker = Launcher::tracker(store_service);
        tracker
            .kubernetes(cluster.control_plane.admin_kubeconfig())
            .allow_loopback_backends()
            .clone()
    };
    let trackers = [tracker(), tracker()];
    // The order in which the manual upgrades them.
    let launchers: Vec<&Launcher> =
        [&planner].into_iter().chain(&stores).chain(&trackers).collect();
    let mut servers: Vec<Readyline> = Vec::new();
    for launcher in &launchers {
        servers.push((*launcher).clone().binary_in(earlier).start().await);
    }

    let (programs, app) = ([earlier.join("readyline"), binary("readyline")], App::default());
    app.listen(8080);
    cli(&programs[0], &format!("apply -f {}", example("hello.yaml")), &stores[0]).await;
    cli(&programs[0], &format!("backend add default/hello {} --instance one", app.ip), &stores[0])
        .await;
    let mut rollouts = 0;
    let mut roll_out = async || {
        rollouts += 1;
        // Another path is another revision, which needs a plan from the planner and the store.
        let mut container = app_container(&["--delay-ms", "1500", "--drain-ms", "2000"], 2);
        container["readinessProbe"]["httpGet"]["path"] = format!("/ready/{rollouts}").into();
        cluster.apply(deployment("web", REPLICAS, &[container])).await;
        cluster.kubectl("rollout status deployment/web").await.ok();
        eventually("every start is in the history", async || {
            let history = cli(&programs[0], "history -o json", &stores[0]).await;
            // By Pod, since trackers of two releases may give one start two names.
            let pods: BTreeSet<&str> =
                history.lines().filter(|line| line.contains("\"backend\"")).collect();
            pods.len() == rollouts * REPLICAS as usize
        })
        .await;
    };
    roll_out().await;

    let (mut routers, mut loads): (Vec<Process>, Vec<Steady>) = Default::default();
    for workload in [WEB, "default/hello"] {
        let (address, mut router) = (free_address(), Command::new(earlier.join("example-router")));
        router.arg(workload).arg(format!("--listen={address}"));
        routers.push(Process::spawn(
            router.args(trackers.iter().map(|it| format!("--tracker={}", it.address()))),
        ));
        loads.push(Steady::start(address, "app").await);
    }

    for (index, launcher) in launchers.iter().enumerate() {
        let before = stored(&programs[0], &stores[0]).await;
        assert!(servers[index].process.stop(Signal::TERM).await.success());
        servers[index] = launcher.start().await;
        for tracker in &servers[servers.len() - trackers.len()..] {
            tracker.router(WEB).staleness(false).await;
        }
        for store in &stores {
            assert_eq!(
                stored(&programs[0], store).await,
                before,
                "the earlier command sees other data"
            );
        }
        roll_out().await;
        for (program, tracker) in
            programs.iter().flat_map(|it| trackers.iter().map(move |tracker| (it, tracker)))
        {
            assert!(cli(program, &format!("why {WEB}"), tracker).await.contains("is routable"));
            assert!(
                cli(program, "wait default/hello", tracker).await.contains(&app.ip.to_string())
            );
        }
        println!(
            "{engine}: upgraded a {}; its {} stored objects are unchanged",
            launcher.program(),
            before.len()
        );
    }

    let starts = cli(&programs[1], &format!("starts {WEB}"), &stores[0]).await;
    assert!(starts.contains("port open"), "{starts}");
    for load in loads {
        let Tally { answered, failures } = Tally::after(10, || load.tally()).await;
        println!("{engine}: {answered} requests answered, {} failed", failures.len());
        assert_eq!(failures, [""; 0]);
    }
}
