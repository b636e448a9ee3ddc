//! Which Kubernetes Services of the input select a workload's pods.

use std::collections::{BTreeMap, HashMap};

use crate::{
    document::Node,
    manifest::{Platform, Workload, spec::PortRef},
};

/// How many of the selectors behind one label are looked at.
/// It keeps the work linear when thousands of them are alike.
const MOST_ALIKE: usize = 64;
/// How many of their ports are looked at, for the same reason.
const MOST_PORTS: usize = 256;

type Label<'a> = (&'a str, &'a str);

#[derive(Clone, Copy, Debug)]
pub(super) struct ServicePort<'a> {
    pub(super) service: &'a str,
    pub(super) name: &'a str,
    /// It has no address of its own, so it serves discovery more than traffic.
    is_headless: bool,
    /// It sends traffic to pods whether they are ready or not.
    pub(super) ignores_readiness: bool,
    /// It is there for a metrics scraper, which tries again.
    is_for_metrics: bool,
    pub(super) port: i32,
    pub(super) target: PortRef<'a>,
    pub(super) app_protocol: &'a str,
}

impl ServicePort<'_> {
    pub(super) fn carries_requests(&self) -> bool {
        !self.is_headless && !self.is_for_metrics
    }
}

#[derive(Debug)]
struct Selector<'a> {
    labels: Vec<Label<'a>>,
    ports: Vec<ServicePort<'a>>,
}

/// Where a selector is filed. An object without a namespace may be applied to any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scope<'a> {
    /// The Services with this namespace, or without one.
    Written(Option<&'a str>),
    All,
}

/// Selectors by namespace and by their rarest label, which a pod must have to be selected.
#[derive(Debug, Default)]
pub(crate) struct Services<'a> {
    selectors: Vec<Selector<'a>>,
    by_label: HashMap<(Scope<'a>, Label<'a>), Vec<usize>>,
}

/// The TCP ports of the Services that select one workload.
#[derive(Debug, Default)]
pub(crate) struct Selected<'a> {
    pub(super) ports: Vec<ServicePort<'a>>,
}

impl<'a> Services<'a> {
    pub(crate) fn index(services: &'a [Node<'a>]) -> Self {
        let mut ports_by_selector: BTreeMap<(Option<&str>, Vec<Label<'_>>), Vec<ServicePort<'_>>> =
            BTreeMap::new();
        for service in services {
            let selector = labels(service.get("spec").get("selector")).collect();
            ports_by_selector
                .entry((namespace(service), selector))
                .or_default()
                .extend(tcp_ports(service));
        }
        let mut uses: HashMap<Label<'_>, usize> = HashMap::new();
        for label in ports_by_selector.keys().flat_map(|(_, labels)| labels) {
            *uses.entry(*label).or_default() += 1;
        }
        let mut index = Self::default();
        for ((namespace, labels), ports) in ports_by_selector {
            if let Some(&rarest) = labels.iter().min_by_key(|label| uses[*label]) {
                for scope in [Scope::Written(namespace), Scope::All] {
                    index.by_label.entry((scope, rarest)).or_default().push(index.selectors.len());
                }
                index.selectors.push(Selector { labels, ports });
            }
        }
        index
    }

    pub(crate) fn selecting(&self, workload: &Workload<'a>) -> Selected<'a> {
        // Knative routes through Services of its own.
        if self.by_label.is_empty() || workload.kind.platform() == Platform::Knative {
            return Selected::default();
        }
        let scopes: &[Scope<'_>] = match namespace(workload.root) {
            None => &[Scope::All],
            written => &[Scope::Written(written), Scope::Written(None)],
        };
        let candidates = labels(workload.pod_metadata.get("labels"))
            .flat_map(|label| {
                scopes.iter().filter_map(move |scope| self.by_label.get(&(*scope, label)))
            })
            .flat_map(|alike| alike.iter().take(MOST_ALIKE))
            .map(|&index| &self.selectors[index]);
        let matching = candidates.filter(|selector| {
            selector.labels.iter().all(|&(key, value)| workload.pod_label(key) == Some(value))
        });
        Selected {
            ports: matching
                .flat_map(|selector| &selector.ports)
                .take(MOST_PORTS)
                .copied()
                .collect(),
        }
    }
}

fn namespace<'a>(object: &'a Node<'a>) -> Option<&'a str> {
    object.get("metadata").get("namespace").as_str().filter(|name| !name.is_empty())
}

fn labels<'a>(map: &'a Node<'a>) -> impl Iterator<Item = Label<'a>> {
    map.entries().iter().map(|(key, value)| (&**key, value.as_str().unwrap_or_default()))
}

fn tcp_ports<'a>(service: &'a Node<'a>) -> impl Iterator<Item = ServicePort<'a>> {
    let text = |node: &'a Node<'a>, key| node.get(key).as_str().unwrap_or_default();
    let number = |node: &Node<'_>| i32::try_from(node.as_integer()?).ok();
    let (service_name, spec) = (text(service.get("metadata"), "name"), service.get("spec"));
    let tcp = spec
        .get("ports")
        .items()
        .iter()
        .filter(move |port| matches!(text(port, "protocol"), "" | "TCP"));
    tcp.filter_map(move |entry| {
        let (port, target) = (number(entry.get("port"))?, entry.get("targetPort"));
        Some(ServicePort {
            service: service_name,
            name: text(entry, "name"),
            is_headless: text(spec, "clusterIP") == "None",
            ignores_readiness: spec.get("publishNotReadyAddresses").is_true(),
            is_for_metrics: [service_name, text(entry, "name")]
                .iter()
                .any(|name| name.contains("metrics")),
            port,
            target: target
                .as_str()
                .map_or(PortRef::Number(number(target).unwrap_or(port)), PortRef::Name),
            app_protocol: text(entry, "appProtocol"),
        })
    })
}
