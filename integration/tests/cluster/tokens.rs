//! Callers known by their ServiceAccount tokens, which the real API server reviews.

use std::fs;

use readyline_client::{Connection, Credentials};
use readyline_integration::{
    Authority, Launcher, Mount, Readyline, WAIT_TIMEOUT,
    cluster::{Cluster, app_container, workload_pod},
    eventually, free_address, repository, run,
};
use readyline_proto::v1::{
    WatchBackendsRequest, WatchBackendsResponse, backend_tracker_client::BackendTrackerClient,
    watch_backends_request::Scope,
};
use serde_json::json;
use tokio::{process::Command, time::timeout};
use tonic::{Code, Status, Streaming};

use crate::linger;

const ROLES: &str = "bindings:
- {role: reader, namespaces: [shop], serviceAccounts: [shop/router]}
- {role: reader, namespaces: [default], groups: ['system:serviceaccounts:shop']}";

/// `readyline up` under an account of its own, and the accounts `shop/router` and `shop/other`.
struct Reviewing {
    cluster: Cluster,
    server: Readyline,
    files: Mount,
}

impl Reviewing {
    async fn start(log: &str) -> Self {
        let (cluster, address) = (Cluster::start().await, free_address());
        for line in [
            "create namespace shop",
            "create serviceaccount -n shop router",
            "create serviceaccount -n shop other",
            "create serviceaccount readyline",
            "create clusterrole pods --verb list,watch --resource pods",
            "create clusterrolebinding pods --clusterrole pods --serviceaccount default:readyline",
            "create clusterrole reviews --verb create --resource tokenreviews.authentication.k8s.io",
        ] {
            cluster.kubectl(line).await.ok();
        }
        let (authority, files) = (Authority::default(), Mount::default());
        files.set_pair("tls", &authority.issue(&[&address.ip().to_string()], None));
        files.set(&[("ca.crt", &authority.pem()), ("roles.yaml", ROLES)]);
        let mut up = Launcher::up();
        up.at(address).kubernetes(cluster.kubeconfig_for("default", "readyline").await);
        up.flags("--tls-cert=tls.crt --tls-key=tls.key --roles=roles.yaml");
        up.args(["--token-audience=readyline", "--token-review-interval=1s"]);
        up.env("READYLINE_LOG", log).current_dir(files.folder());
        Self { server: up.start().await, cluster, files }
    }

    async fn let_it_review(&self) {
        let binding = "reviews --clusterrole reviews --serviceaccount default:readyline";
        self.cluster.kubectl(&format!("create clusterrolebinding {binding}")).await.ok();
    }

    /// `words` are those of `kubectl create token`.
    async fn token(&self, words: &str) -> String {
        self.cluster.kubectl(&format!("create token -n shop {words}")).await.ok().trim().to_owned()
    }

    async fn watch(
        &self,
        token: &str,
        namespace: &str,
    ) -> Result<Streaming<WatchBackendsResponse>, Status> {
        let endpoint = format!("https://{}", self.server.address).parse().unwrap();
        let credentials = Credentials::default().server_ca(self.files.path("ca.crt")).token(token);
        let mut client = BackendTrackerClient::new(Connection::new(endpoint, credentials));
        let request = WatchBackendsRequest { scope: Some(Scope::Namespace(namespace.into())) };
        Ok(client.watch_backends(request).await?.into_inner())
    }

    /// How a watch begins, once the server can tell.
    async fn verdict(&self, token: &str, namespace: &str) -> Code {
        let mut code = Code::Unavailable;
        eventually("there is a verdict", async || {
            code = self.watch(token, namespace).await.map_or_else(|s| s.code(), |_| Code::Ok);
            code != Code::Unavailable
        })
        .await;
        code
    }
}

#[tokio::test]
#[ignore = "needs etcd and the Kubernetes control plane on PATH"]
async fn a_token_holds_for_its_audience_through_an_outage_and_until_its_account_is_deleted() {
    let mut all = Reviewing::start("trace").await;
    let router = all.token("router --audience readyline").await;
    assert_eq!(all.watch(&router, "shop").await.unwrap_err().code(), Code::Unavailable);
    let warning = all.server.process.printed("cannot review tokens").await;
    assert!(warning.contains("cannot create resource"), "{warning}");
    all.let_it_review().await;
    assert_eq!(all.verdict(&router, "shop").await, Code::Ok);

    let other = all.token("other --audience readyline").await;
    assert_eq!(all.verdict(&other, "default").await, Code::Ok);
    assert_eq!(all.verdict(&other, "shop").await, Code::PermissionDenied);
    let static_token = all.cluster.control_plane.admin_kubeconfig().with_extension("token");
    let refused = [
        all.token("router").await,
        all.token("router --audience elsewhere").await,
        router[..router.len() - 8].to_owned(),
        fs::read_to_string(static_token).unwrap(),
    ];
    for token in &refused {
        assert_eq!(all.verdict(token, "shop").await, Code::Unauthenticated);
    }

    // A Pod's header value passes through the tracker, the store and the planner.
    let mut container = app_container(&[], 1);
    container["readinessProbe"]["httpGet"]["httpHeaders"] =
        json!([{"name": "X-Key", "value": "hunter2"}]);
    all.cluster.apply(workload_pod("web", "web", &[container])).await;
    all.server.process.printed("RegisterPodRevision").await;
    eventually("the Pod is Ready", async || all.cluster.is_ready("web").await).await;

    let unseen = all.token("router --audience readyline --duration 2h").await;
    let mut stream = all.watch(&router, "shop").await.unwrap();
    all.cluster.control_plane.kill_api_server().await;
    linger().await;
    assert_eq!(all.watch(&unseen, "shop").await.unwrap_err().code(), Code::Unavailable);
    all.watch(&router, "shop").await.unwrap();
    all.cluster.control_plane.start_api_server().await;
    assert_eq!(all.verdict(&unseen, "shop").await, Code::Ok);

    all.cluster.kubectl("delete serviceaccount -n shop router").await.ok();
    let end = async {
        while stream.message().await?.is_some() {}
        Ok::<(), Status>(())
    };
    assert_eq!(
        timeout(WAIT_TIMEOUT, end).await.unwrap().unwrap_err().code(),
        Code::Unauthenticated
    );

    let log = all.server.process.stderr();
    let own =
        all.cluster.control_plane.admin_kubeconfig().with_file_name("default.readyline.token");
    let own = fs::read_to_string(own).unwrap();
    let tokens = refused.iter().chain([&router, &other, &unseen, &own]);
    for secret in tokens.map(|token| token.rsplit('.').next().unwrap()).chain(["hunter2"]) {
        assert_eq!(log.lines().find(|line| line.contains(secret)), None);
    }
}

#[tokio::test]
#[ignore = "needs grpcurl, etcd and the Kubernetes control plane on PATH"]
async fn the_manuals_grpcurl_lines_work_with_tls_and_a_token() {
    let all = Reviewing::start("info").await;
    all.let_it_review().await;
    assert_eq!(
        all.verdict(&all.token("router --audience readyline").await, "shop").await,
        Code::Ok
    );
    let page = fs::read_to_string(repository().join("docs/access.md")).unwrap();
    let page = page.replace("127.0.0.1:7470", &all.server.address.to_string());
    let blocks: Vec<&str> = page.split("<!-- prints: ").skip(1).collect();
    assert!(!blocks.is_empty() && blocks.len() == page.matches("```sh").count());

    for block in blocks {
        let (expected, rest) = block.split_once(" -->\n```sh\n").unwrap();
        let script = rest.split_once("```").unwrap().0;
        let mut shell = Command::new("sh");
        shell.env("KUBECONFIG", all.cluster.control_plane.admin_kubeconfig());
        shell.env("KUBECACHEDIR", all.files.path("cache")).current_dir(all.files.folder());
        let done = run(shell.args(["-ec", script])).await;
        assert!(done.stdout.contains(expected), "{script} did not print {expected}: {done:?}");
    }
}
