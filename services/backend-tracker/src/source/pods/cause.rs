//! Finds, in a Pod's status, what keeps it from running.

use readyline_proto::v1::PodCauseKind as Kind;
use readyline_tracker_core::{Cause, Exit};

use super::object::{ContainerStatus, PodSpec, PodStatus};

/// Of each text of Kubernetes'. The scheduler's can name every taint in the cluster.
const TEXT_BYTES: usize = 600;

/// For a Pod that is not Ready. Call it before the lists of `spec` and `status` are rearranged.
pub(super) fn cause_of(spec: &PodSpec<'_>, status: &PodStatus<'_>) -> Option<Cause> {
    let of_pod = |kind, reason: &str, detail: &str| Cause {
        kind,
        reason: cut(reason),
        detail: cut(detail),
        ..Cause::default()
    };
    if status.phase == "Failed" && !status.reason.is_empty() {
        return Some(of_pod(Kind::PodFailed, &status.reason, &status.message));
    }
    let mut conditions = status.conditions.iter();
    if let Some(it) = conditions.find(|it| it.r#type == "PodScheduled" && it.status == "False") {
        return Some(of_pod(Kind::Unschedulable, &it.reason, &it.message));
    }

    // The kubelet lists init containers in the order of the spec, and runs them in that order.
    let inits = status.init_container_statuses.iter().enumerate().filter_map(|(index, own)| {
        let in_spec = spec.init_containers.get(index);
        let is_sidecar = in_spec.is_some_and(|it| it.restart_policy.as_deref() == Some("Always"));
        of_container(own, !is_sidecar)
    });
    let regular = status.container_statuses.iter().filter_map(|own| of_container(own, false));
    // A container that waits its turn says least, so any other cause comes first.
    inits.chain(regular).min_by_key(|cause| cause.kind == Kind::Creating)
}

fn of_container(status: &ContainerStatus<'_>, is_init_container: bool) -> Option<Cause> {
    let (state, has_restarted) = (&status.state, status.restart_count > 0);
    let kind = match (&state.waiting, &state.terminated) {
        (Some(waiting), _) => match &*waiting.reason {
            "" | "ContainerCreating" | "PodInitializing" => Kind::Creating,
            "CrashLoopBackOff" => Kind::CrashLoop,
            "CreateContainerConfigError" => Kind::Configuration,
            reason if reason.contains("Image") || reason == "RegistryUnavailable" => Kind::Image,
            _ => Kind::CannotStart,
        },
        (_, Some(exit)) if is_init_container && exit.exit_code == 0 => return None,
        (_, Some(_)) if has_restarted => Kind::CrashLoop,
        (_, Some(_)) => Kind::Exited,
        _ if has_restarted && !status.ready => Kind::Restarted,
        _ if is_init_container && state.running.is_some() => Kind::InitContainer,
        _ => return None,
    };
    let waiting = state.waiting.as_ref();
    let exit = state.terminated.as_ref().or(status.last_state.terminated.as_ref());
    Some(Cause {
        kind,
        container: cut(&status.name),
        is_init_container,
        reason: waiting.map(|waiting| cut(&waiting.reason)).unwrap_or_default(),
        detail: waiting.map(|waiting| cut(&waiting.message)).unwrap_or_default(),
        restarts: i32::try_from(status.restart_count).unwrap_or(i32::MAX),
        last_exit: exit.map(|exit| Exit { code: exit.exit_code, reason: cut(&exit.reason) }),
    })
}

fn cut(text: &str) -> Box<str> {
    text[..text.floor_char_boundary(TEXT_BYTES)].into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Of a Pod with the init containers `migrate` and `proxy`, of which the second is a sidecar.
    fn sentence(status: Value) -> String {
        let inits = json!([{"name": "migrate"}, {"name": "proxy", "restartPolicy": "Always"}]);
        let spec = serde_json::from_value(json!({"initContainers": inits})).unwrap();
        let cause = cause_of(&spec, &serde_json::from_value(status).unwrap());
        cause.map(|cause| cause.to_string()).unwrap_or_default()
    }

    fn of_states([migrate, proxy, app]: [&Value; 3]) -> String {
        let named = |name: &str, status: &Value| {
            let mut status = status.clone();
            status["name"] = name.into();
            status
        };
        sentence(json!({
            "initContainerStatuses": [named("migrate", migrate), named("proxy", proxy)],
            "containerStatuses": [named("app", app)],
        }))
    }

    fn waiting(reason: &str, message: &str) -> Value {
        json!({"state": {"waiting": {"reason": reason, "message": message}}})
    }

    #[test]
    fn the_first_container_with_a_cause_of_its_own_is_named() {
        let (queued, running) = (waiting("PodInitializing", ""), json!({"state": {"running": {}}}));
        let done = json!({"state": {"terminated": {"exitCode": 0}}, "restartCount": 1});
        let killed = json!({"exitCode": 137, "reason": "OOMKilled", "message": "hunter2"});
        let mut looping = waiting("CrashLoopBackOff", "back-off 40s");
        (looping["restartCount"], looping["lastState"]) = (4.into(), json!({"terminated": killed}));
        let mut again = running.clone();
        (again["restartCount"], again["lastState"]) = (1.into(), json!({"terminated": killed}));
        let secret = waiting("CreateContainerConfigError", "secret \"db\" not found");
        let exited = json!({"state": {"terminated": {"exitCode": 3, "reason": "Error"}}});

        for (states, expected) in [
            ([&done, &running, &running], ""),
            ([&running, &queued, &queued], "init container migrate is still running"),
            ([&queued, &queued, &queued], "init container migrate is being created"),
            (
                [&looping, &queued, &queued],
                "init container migrate is in a crash loop: 4 restarts, last exit 137 (OOMKilled)",
            ),
            (
                [&done, &running, &again],
                "container app runs again, and is not ready: 1 restart, last exit 137 (OOMKilled)",
            ),
            ([&done, &exited, &queued], "container proxy has ended: exit 3 (Error)"),
            (
                [&done, &running, &secret],
                "container app lacks some of its configuration: secret \"db\" not found",
            ),
            (
                [&done, &queued, &waiting("ImagePullBackOff", "not found")],
                "container app cannot get its image (ImagePullBackOff): not found",
            ),
            (
                [&done, &running, &waiting("PostStartHookError", "")],
                "container app cannot start (PostStartHookError)",
            ),
        ] {
            assert_eq!(of_states(states), expected);
        }
    }

    #[test]
    fn a_cause_of_the_whole_pod_comes_first_and_long_text_is_cut() {
        let evicted = json!({"phase": "Failed", "reason": "Evicted", "message": "low on memory"});
        assert_eq!(sentence(evicted), "the Pod has failed (Evicted): low on memory");
        let condition = json!({"type": "PodScheduled", "status": "False",
                               "reason": "Unschedulable", "message": format!("x{}", "é".repeat(9000))});
        let unschedulable = sentence(json!({"conditions": [condition]}));
        assert!(unschedulable.starts_with("it has no node (Unschedulable): xé"));
        assert!(unschedulable.len() < TEXT_BYTES + 40);
    }
}
