//! The role that each method needs. A method that is not listed here is denied to everyone.

use super::roles::Role::{self, Reader, Tracker, Writer};

#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    /// `None` admits anyone, with or without an identity.
    pub(super) role: Option<Role>,
    pub(super) is_stream: bool,
}

/// The role must be held somewhere. A handler whose request names a namespace checks that too.
pub(super) fn rule(path: &str) -> Option<Rule> {
    let unary = |role| Some(Rule { role: Some(role), is_stream: false });
    let stream = |role| Some(Rule { role: Some(role), is_stream: true });
    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    match service {
        "readyline.v1.ProbePlanner" => match method {
            "Compile" | "Render" | "GetPlannerVersion" => unary(Reader),
            "CompilePod" | "Recompile" => unary(Tracker),
            _ => None,
        },
        "readyline.v1.RevisionState" => match method {
            "GetRevision" | "ListRevisions" | "ListStartups" => unary(Reader),
            "GetDeclaredBackend" | "ListDeclaredBackends" => unary(Reader),
            "Watch" => stream(Reader),
            "RegisterRevision" | "DeleteRevision" => unary(Writer),
            "DeclareBackend" | "ReportGate" | "DeleteDeclaredBackend" => unary(Writer),
            "RegisterPodRevision" | "RecordStartups" => unary(Tracker),
            "SyncTracker" => stream(Tracker),
            _ => None,
        },
        "readyline.v1.StartTimes" => match method {
            "SummarizeStarts" | "RankStarts" => unary(Reader),
            _ => None,
        },
        "readyline.v1.ProbePaths" => unary(Reader).filter(|_| method == "CheckProbePath"),
        "readyline.v1.BackendTracker" => match method {
            "ExplainWorkload" | "ListWorkloads" => unary(Reader),
            "WatchBackends" => stream(Reader),
            _ => None,
        },
        "envoy.service.discovery.v3.AggregatedDiscoveryService" => match method {
            "StreamAggregatedResources" | "DeltaAggregatedResources" => stream(Reader),
            _ => None,
        },
        "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection" => {
            stream(Reader).filter(|_| method == "ServerReflectionInfo")
        }
        // Load balancers and the kubelet have no identity.
        "grpc.health.v1.Health" => match method {
            "Check" => Some(Rule { role: None, is_stream: false }),
            "Watch" => Some(Rule { role: None, is_stream: true }),
            _ => None,
        },
        _ => None,
    }
}
