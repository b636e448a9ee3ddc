//! The name of the workload of a Pod that has no label to name it.

use readyline_proto::WorkloadName;
use sha2::{Digest, Sha256};

/// Of a name that is too long, this much is kept before a digest of the whole.
const KEPT_OF_LONG_NAME: usize = 200;

/// A Pod's controller, and the labels of the Pod that show what made that controller.
#[derive(Clone, Copy, Debug)]
pub struct Controller<'a> {
    /// Such as `ReplicaSet`.
    pub kind: &'a str,
    /// The controller's own name.
    pub name: &'a str,
    /// The label `pod-template-hash`, from a Deployment.
    pub template_hash: Option<&'a str>,
    /// The label `rollouts-pod-template-hash`, from an Argo Rollout.
    pub rollout_hash: Option<&'a str>,
}

/// `None` for a Job's Pod, which runs to an end and is not tracked.
pub fn of_unlabelled_pod(pod: &str, controller: Option<Controller<'_>>) -> Option<String> {
    let (kind, name) = match controller {
        Some(controller) if controller.kind == "Job" => return None,
        // A Node owns the mirror of each of its static Pods, which have nothing else in common.
        Some(controller) if controller.kind != "Node" => controller.top(),
        _ => ("pod", pod),
    };
    Some(of_object(kind, name))
}

/// `KIND.NAME`, as in `deployment.web`.
pub fn of_object(kind: &str, name: &str) -> String {
    let whole = format!("{}.{name}", kind.to_ascii_lowercase());
    if WorkloadName::new("default", &whole).is_ok() { whole } else { abbreviated(&whole) }
}

impl<'a> Controller<'a> {
    /// A ReplicaSet that another controller made has that one's name, and then the Pod's hash.
    fn top(self) -> (&'a str, &'a str) {
        let makers = [("deployment", self.template_hash), ("rollout", self.rollout_hash)];
        let maker = makers.into_iter().find_map(|(kind, hash)| {
            Some((kind, self.name.strip_suffix(hash?)?.strip_suffix('-')?))
        });
        maker.filter(|_| self.kind == "ReplicaSet").unwrap_or((self.kind, self.name))
    }
}

/// A valid name for one that is too long or has odd characters. The digest keeps two such apart.
fn abbreviated(whole: &str) -> String {
    let plain = whole.chars().filter(|c| c.is_ascii_alphanumeric() || "-.".contains(*c));
    let kept: String =
        plain.skip_while(|c| !c.is_ascii_alphanumeric()).take(KEPT_OF_LONG_NAME).collect();
    let digest: String =
        Sha256::digest(whole)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{kept}x{digest}")
}
