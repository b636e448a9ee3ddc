//! Each service out of file descriptors, under a hard limit that it cannot raise.

use std::{fs, net::TcpStream, time::Duration};

use readyline_integration::{App, Launcher, Postgres, Readyline, eventually, pod};
use readyline_proto::v1::{ListRevisionsRequest, Reason};

const LIMIT: usize = 48;
/// Linux gives a process's CPU time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);
const REFERENCE_SPIN: Duration = Duration::from_secs(3);

/// Connections that take every descriptor, and more that queue for any that comes free.
async fn exhaust(service: &Readyline) -> Vec<TcpStream> {
    let hogs = (0..2 * LIMIT).map(|_| TcpStream::connect(service.address).unwrap()).collect();
    service.process.printed("Too many open files").await;
    hogs
}

/// Of a process or thread, by its name under `/proc`.
fn cpu_time(task: impl std::fmt::Display) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{task}/stat")).unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    TICK * user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
}

fn spin() {
    let before = cpu_time("thread-self");
    while cpu_time("thread-self") < before + REFERENCE_SPIN {}
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn without_descriptors_no_service_routes_withdraws_or_spins_and_all_recover() {
    let mut postgres = Postgres::start().await;
    let planner = Launcher::planner().max_open_files(LIMIT).start().await;
    let mut store = Launcher::state(planner.address);
    store.allow_loopback_backends().args(["--database-url", &postgres.url()]);
    let store = store.max_open_files(LIMIT).start().await;
    let mut tracker = Launcher::tracker(store.address);
    tracker.allow_loopback_backends().flags("--refused-budget 20");
    let tracker = tracker.max_open_files(LIMIT).start().await;

    let probe =
        "{httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 60, failureThreshold: 1}";
    let probes = format!("readinessProbe: {probe}");
    store.apply(&pod("web", &probes)).await;
    let (router, [healthy, closed]) =
        (tracker.router("default/web"), [(); 2].map(|()| App::default()));
    store.declare("default/web", healthy.listen(8080).ip, "").await;
    store.declare("default/web", closed.ip, "").await;
    router.ready(healthy.ip).await;
    router.told(closed.ip, Reason::Probing, "").await;

    let services = [&planner, &store, &tracker];
    let mut hogs = Vec::new();
    for service in services {
        hogs.push(exhaust(service).await);
    }
    // The store now has to connect again, with nothing to do it with.
    postgres.restart().await;
    // A service that spins gets as much CPU as a thread that spins beside it, however busy the
    // machine is. One that waits takes a few hundredths of that.
    let ids = services.map(|service| service.process.id());
    let cpu_before = ids.map(cpu_time);
    tokio::task::spawn_blocking(spin).await.unwrap();
    for (id, before) in ids.into_iter().zip(cpu_before) {
        let used = cpu_time(id) - before;
        assert!(used < REFERENCE_SPIN / 3, "{used:?} of CPU, beside a spin of {REFERENCE_SPIN:?}");
    }
    drop(hogs);
    assert_eq!(router.turns(closed.ip), [false; 0]);

    eventually("the store answers", async || {
        store.state().list_revisions(ListRevisionsRequest::default()).await.is_ok()
    })
    .await;
    store.apply(&pod("later", &probes)).await;
    store.declare("default/later", healthy.ip, "").await;
    tracker.router("default/later").ready(healthy.ip).await;
    router.ready(closed.listen(8080).ip).await;
    assert_eq!(router.turns(healthy.ip), [true]);
}
