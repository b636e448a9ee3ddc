//! Which Kubernetes Services of the input send traffic to a workload's pods.
//!
//! Whether a Service carries requests is a guess. In a model-labelled sample of 100 warnings from
//! public repositories, all 5 wrong ones took a Service that carries none for one that does.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    path::Path,
};

use readyline_model::labels::WORKLOAD;

use crate::{
    document::Node,
    kubernetes::names::is_port_name,
    manifest::{Object, Platform, ServiceObject, spec::PortRef},
};

/// How many of the selectors behind one label are looked at.
/// It keeps the work linear when thousands of them are alike.
const MOST_ALIKE: usize = 64;
/// How many of their ports are looked at, for the same reason.
const MOST_PORTS: usize = 256;
/// In a port's name, these mean that only a scraper or a person calls it, who will try again.
const NO_REQUESTS: [&str; 8] =
    ["metrics", "profil", "pprof", "telemetry", "monitoring", "debug", "health", "scrape"];
/// The names of ports that a mesh's injected proxy declares.
const INJECTED_PORTS: [&str; 3] = ["http-envoy-prom", "linkerd-admin", "linkerd-proxy"];
/// Stands for a label that every pod has, whose value is its workload's name in Readyline. No real
/// label has an empty key.
const TRACKED_AS: &str = "";

type Label<'a> = (&'a str, &'a str);

#[derive(Clone, Copy, Debug)]
pub(super) struct ServicePort<'a> {
    pub(super) service: &'a str,
    pub(super) name: &'a str,
    /// It has no address of its own, so it serves discovery more than traffic.
    is_headless: bool,
    /// It sends traffic to pods whether they are ready or not.
    pub(super) ignores_readiness: bool,
    /// It is there for metrics, profiles or the like.
    is_for_operators: bool,
    /// Some pod that it selects declares the name that it forwards to.
    is_target_declared: bool,
    pub(super) port: i32,
    pub(super) target: PortRef<'a>,
    pub(super) app_protocol: &'a str,
}

impl<'a> ServicePort<'a> {
    pub(super) fn carries_requests(&self) -> bool {
        !self.is_headless && !self.is_for_operators
    }

    /// The name that it forwards to, if none of its pods has a port of that name. A headless
    /// Service gives out the pods' addresses all the same.
    pub(super) fn undeclared_name(&self) -> Option<&'a str> {
        let PortRef::Name(name) = self.target else { return None };
        let is_missing =
            !self.is_target_declared && is_port_name(name) && !INJECTED_PORTS.contains(&name);
        (is_missing && !self.is_headless).then_some(name)
    }
}

struct Selector<'a> {
    labels: Vec<Label<'a>>,
    ports: Vec<ServicePort<'a>>,
    /// It selects a workload in its own folder, so those in other folders are other applications'.
    is_taken: bool,
    service: &'a ServiceObject<'a>,
}

/// Where a selector is filed. An object without a namespace may be applied to any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scope<'a> {
    /// The Services with this namespace, or without one.
    Written(Option<&'a str>),
    All,
}

/// One folder, or all of them.
type Folder<'a> = Option<&'a str>;

/// Selectors by place and by their rarest label, which a pod must have to be selected.
#[derive(Default)]
pub(crate) struct Services<'a> {
    selectors: Vec<Selector<'a>>,
    by_label: HashMap<(Folder<'a>, Scope<'a>, Label<'a>), Vec<usize>>,
}

/// The TCP ports of the Services that select one workload.
#[derive(Debug, Default)]
pub(crate) struct Selected<'a> {
    pub(super) ports: Vec<ServicePort<'a>>,
}

impl<'a> Services<'a> {
    pub(crate) fn index(services: &'a [ServiceObject<'a>], workloads: &[Object<'_>]) -> Self {
        let mut index = Self::default();
        // The Services of one file that have the same selector count as one.
        let mut by_selector: HashMap<(&str, Option<&str>, Vec<Label<'_>>), usize> = HashMap::new();
        let mut uses: HashMap<Label<'_>, usize> = HashMap::new();
        for service in services {
            let labels = match filled_with(&service.root) {
                Some(workload) => vec![(TRACKED_AS, workload)],
                None => labels(service.root.at("spec.selector")).collect(),
            };
            let key = (service.source.name, namespace(&service.root), labels.clone());
            let at = *by_selector.entry(key).or_insert_with(|| {
                labels.iter().for_each(|label| *uses.entry(*label).or_default() += 1);
                index.selectors.push(Selector {
                    labels,
                    ports: Vec::new(),
                    is_taken: false,
                    service,
                });
                index.selectors.len() - 1
            });
            let ports = &mut index.selectors[at].ports;
            ports.extend(tcp_ports(&service.root).take(MOST_PORTS - ports.len()));
        }
        for (at, Selector { labels, service, .. }) in index.selectors.iter().enumerate() {
            let Some(&rarest) = labels.iter().min_by_key(|label| uses[*label]) else { continue };
            for folder in [Some(service.folder), None] {
                for scope in [Scope::Written(namespace(&service.root)), Scope::All] {
                    index.by_label.entry((folder, scope, rarest)).or_default().push(at);
                }
            }
        }
        for object in workloads {
            for taken in index.matching(object, Some(object.folder())) {
                index.selectors[taken].is_taken = true;
            }
        }
        workloads.iter().for_each(|object| index.note_port_names(object));
        index
    }

    fn note_port_names(&mut self, object: &Object<'_>) {
        let spec = object.root.at(object.kind.layout.spec);
        let containers =
            ["containers", "initContainers"].into_iter().flat_map(|key| spec.get(key).items());
        let ports = containers.flat_map(|container| container.get("ports").items());
        let names = LazyCell::new(|| {
            ports.filter_map(|port| port.get("name").as_str()).collect::<HashSet<&str>>()
        });
        for selector in self.of(object) {
            for port in &mut self.selectors[selector].ports {
                if let PortRef::Name(name) = port.target {
                    port.is_target_declared |=
                        names.contains(name) || object.may_be_patched("ports");
                }
            }
        }
    }

    pub(crate) fn selecting(&self, object: &Object<'_>) -> Selected<'a> {
        let ports =
            self.of(object).into_iter().flat_map(|selector| &self.selectors[selector].ports);
        Selected { ports: ports.take(MOST_PORTS).copied().collect() }
    }

    /// The selectors in its own folder, or else those that nothing in theirs has taken.
    fn of(&self, object: &Object<'_>) -> Vec<usize> {
        let mut found = self.matching(object, Some(object.folder()));
        if found.is_empty() {
            found = self.matching(object, None);
            found.retain(|&selector| !self.selectors[selector].is_taken);
        }
        found
    }

    fn matching(&self, object: &Object<'_>, folder: Folder<'_>) -> Vec<usize> {
        // Knative routes through Services of its own, and an operator chooses its pods' labels.
        if self.by_label.is_empty()
            || object.kind.platform() == Platform::Knative
            || !object.embedded_path.is_empty()
        {
            return Vec::new();
        }
        let own = object.root.at(object.kind.layout.metadata).get("labels");
        let tracked_as = tracked_name(object);
        let has = |&(key, value): &Label<'_>| match key {
            TRACKED_AS => value == tracked_as,
            _ => own.get(key).as_str() == Some(value),
        };
        let scopes: &[Scope<'_>] = match namespace(&object.root) {
            None => &[Scope::All],
            written => &[Scope::Written(written), Scope::Written(None)],
        };
        (labels(own).chain([(TRACKED_AS, tracked_as.as_str())]))
            .flat_map(|label| {
                scopes.iter().filter_map(move |scope| self.by_label.get(&(folder, *scope, label)))
            })
            .flat_map(|alike| alike.iter().take(MOST_ALIKE).copied())
            .filter(|&selector| self.selectors[selector].labels.iter().all(has))
            .filter(|&selector| may_be_applied_together(self.selectors[selector].service, object))
            .collect()
    }
}

/// A repository holds many applications. Files that were found in it go together only if their
/// folders are near, and unless Kustomize sets their namespace, none means `default`.
fn may_be_applied_together(service: &ServiceObject<'_>, object: &Object<'_>) -> bool {
    const MOST_LEVELS: usize = 2;
    if !object.is_found() || !service.is_found || std::ptr::eq(service.source, object.source) {
        return true;
    }
    let [ours, theirs] =
        [service.folder, object.folder()].map(|folder| Path::new(folder).components());
    let shared = ours.clone().zip(theirs.clone()).take_while(|(a, b)| a == b).count();
    let [our_namespace, their_namespace] =
        [&service.root, &object.root].map(|root| namespace(root).unwrap_or("default"));
    ours.count().max(theirs.count()) - shared <= MOST_LEVELS
        && (our_namespace == their_namespace || object.is_kustomized())
}

/// The workload with which Readyline fills `service`, if it does.
pub(super) fn filled_with<'a>(service: &'a Node<'a>) -> Option<&'a str> {
    let workload = service.get("metadata").get("annotations").get(WORKLOAD).as_str();
    workload.filter(|_| service.at("spec.selector").entries().is_empty())
}

/// What the tracker calls the pods of `workload`: their label, or else its kind and name.
pub(super) fn tracked_name(workload: &Object<'_>) -> String {
    let Object { root, kind, .. } = workload;
    let text = |path| root.at(path).as_str().unwrap_or_default();
    match root.at(kind.layout.metadata).get("labels").get(WORKLOAD).as_str() {
        Some(label) => label.to_owned(),
        None => format!("{}.{}", text("kind").to_ascii_lowercase(), text("metadata.name")),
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
            is_for_operators: service_name.contains("metrics")
                || service_name.ends_with("exporter")
                || [text(entry, "name"), text(entry, "targetPort")]
                    .iter()
                    .any(|name| NO_REQUESTS.iter().any(|word| name.contains(word))),
            is_target_declared: false,
            port,
            target: target
                .as_str()
                .map_or(PortRef::Number(number(target).unwrap_or(port)), PortRef::Name),
            app_protocol: text(entry, "appProtocol"),
        })
    })
}
