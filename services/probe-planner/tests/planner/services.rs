//! Services beside their workloads, and Readyline's own opt-in.

use crate::support::*;

const PROBED: &str = "readinessProbe: {httpGet: {port: web}}";

fn filled(workload: &str, name: &str) -> String {
    let service = behind_service(workload, "ports: [{port: 80, targetPort: web}]")
        .replace("selector: {app: cart}, ", "");
    service.replace(
        "{name: front}",
        &format!("{{name: front, annotations: {{readyline.dev/workload: {name}}}}}"),
    )
}

fn labelled(workload: &str) -> String {
    workload.replace("{app: cart}", "{app: cart, readyline.dev/workload: shop}")
}

#[test]
fn a_target_name_that_no_pod_declares() {
    let to = |spec: &str| behind_service(&app(PROBED), spec);
    let wrong = to("ports: [{port: 80, targetPort: http}]");
    tells_apart(
        "service-target-name-undeclared",
        "",
        &[
            wrong.clone(),
            filled(&labelled(&app(PROBED)), "shop").replace("targetPort: web", "targetPort: http"),
        ],
        &[
            to("ports: [{port: 80, targetPort: web}]"),
            to("clusterIP: None, ports: [{port: 80, targetPort: http}]"),
        ],
    );
    let with_canary = format!("{wrong}---\n{}", app(PROBED).replace("web", "http"));
    assert_eq!(all_alarms(&response(with_canary)), [""; 0]);
}

#[test]
fn a_service_that_takes_requests_needs_readiness() {
    let with = |ports: &str| behind_service(&app(""), &format!("ports: [{ports}]"));
    let scraped = "{name: metrics, port: 1}, {name: pprof, port: 2}";
    tells_apart(
        "service-without-readiness",
        "",
        &[
            with(&format!("{scraped}, {{name: http, port: 3}}")),
            filled(&labelled(&app("")), "shop"),
            filled(&app(""), "deployment.cart"),
        ],
        &[with(scraped)],
    );
}

#[test]
fn a_service_belongs_to_the_workloads_in_its_own_folder() {
    let own = behind_service(&app(PROBED), "ports: [{port: 80, targetPort: web}]");
    assert_eq!(
        all_alarms(&checked(&[("a/all.yaml", &own), ("b/app.yaml", &app(""))], true)),
        [""; 0]
    );
    let service = own.split("---").nth(1).unwrap();
    let apart = checked(&[("services/a.yaml", service), ("apps/a.yaml", &app(""))], true);
    assert_eq!(all_alarms(&apart), ["service-without-readiness"]);
    let elsewhere = app("").replace("{name: cart}", "{name: cart, namespace: other}");
    for (name, workload) in [("tests/of/others/a.yaml", app("")), ("apps/a.yaml", elsewhere)] {
        assert_eq!(
            all_alarms(&checked(&[("services/a.yaml", service), (name, &workload)], true)),
            [""; 0]
        );
    }
}

#[test]
fn the_opt_in_in_the_wrong_place() {
    let outside = |workload: &str, entry: &str| {
        workload.replace("{name: cart}", &format!("{{name: cart, {entry}}}"))
    };
    let label = "labels: {readyline.dev/workload: shop}";
    tells_apart(
        "opt-in-misplaced",
        "",
        &[
            outside(&app(""), label),
            annotated("readyline.dev/workload: shop", "containers: [{name: a}]"),
            outside(&app(""), "labels: {readyline.dev/track: 'true'}"),
        ],
        &[outside(&labelled(&app("")), label), outside(&knative(""), label)],
    );

    let right = filled(&labelled(&app(PROBED)), "shop");
    let misspelt = response(filled(&labelled(&app(PROBED)), "shpo"));
    assert_eq!(
        (all_alarms(&misspelt), &*misspelt.diagnostics[0].fix),
        (vec!["service-names-no-workload"], "did you mean \"shop\"?")
    );
    for wrong in [
        right.replace("front, annotations", "front, labels"),
        right.replace("spec: {ports", "spec: {selector: {a: b}, ports"),
    ] {
        assert_eq!(all_alarms(&response(wrong)), ["opt-in-misplaced"]);
    }
    let silenced =
        filled(&app(PROBED), "elsewhere, readyline.dev/ignore: service-names-no-workload");
    for right in [right, silenced, filled(&knative(""), "cart-00002"), filled("", "alone")] {
        assert_eq!(all_alarms(&response(right)), [""; 0]);
    }
}

#[test]
fn advice_to_drain_fits_the_cluster() {
    let manifest = behind_service(&app(PROBED), "ports: [{port: 8080}]");
    for version in ["1.28", "1.29", "1.30"] {
        let advice = planned(&manifest, version).diagnostics.remove(0).fix;
        let hook = advice.strip_prefix("add ").unwrap().split(" under").next().unwrap();
        let followed = manifest.replace(PROBED, &format!("{PROBED}, lifecycle: {{{hook}}}"));
        assert_eq!(codes(&followed, version), [""; 0]);
    }
}
