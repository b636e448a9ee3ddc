//! The traffic-port rule: which of a Pod's ports routers dial.
//!
//! It has two steps, because a stored probe model keeps the result of the first:
//! [`read_annotation`], then [`traffic_ports`]. Both take time linear in their input.

use std::collections::{HashMap, HashSet};

use readyline_proto::v1::Port;

use crate::{
    annotations::list_items,
    container::{ContainerView, is_port_number, valid_ports},
    mesh, queue_proxy,
};

/// As many ports as an EndpointSlice can have.
pub const MAX_TRAFFIC_PORTS: usize = 100;

/// What the annotation [`PORT`](crate::annotations::PORT) says.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct AnnotatedPorts<'a> {
    /// The ports that it names, in its order, each once.
    pub ports: Vec<Port>,
    /// The first item that is neither a port number nor the name of a declared TCP port. Such
    /// items are skipped.
    pub first_unknown: Option<&'a str>,
    /// It names more than [`MAX_TRAFFIC_PORTS`], and the rest are left out.
    pub is_truncated: bool,
}

/// Resolves the annotation's items against the TCP ports that `containers` declare. Where two
/// ports share a name or a number, the first counts.
pub fn read_annotation<'a, 'c, C: ContainerView + 'c>(
    annotation: &'a str,
    containers: impl IntoIterator<Item = &'c C>,
) -> AnnotatedPorts<'a> {
    let mut annotated = AnnotatedPorts::default();
    if annotation.is_empty() {
        return annotated;
    }
    let (mut number_by_name, mut name_by_number) = (HashMap::new(), HashMap::new());
    for (name, number) in containers.into_iter().flat_map(valid_ports) {
        number_by_name.entry(name).or_insert(number);
        name_by_number.entry(number).or_insert(name);
    }
    let resolve = |item| match str::parse(item) {
        Ok(number) => is_port_number(number)
            .then(|| (name_by_number.get(&number).copied().unwrap_or_default(), number)),
        Err(_) => number_by_name.get_key_value(item).map(|(&name, &number)| (name, number)),
    };
    let mut seen = HashSet::new();
    for item in list_items(annotation) {
        match resolve(item) {
            None => annotated.first_unknown = annotated.first_unknown.or(Some(item)),
            Some((_, number)) if seen.contains(&number) => {}
            Some(_) if seen.len() == MAX_TRAFFIC_PORTS => annotated.is_truncated = true,
            Some((name, number)) => {
                seen.insert(number);
                annotated.ports.push(Port { name: name.to_owned(), number });
            }
        }
    }
    annotated
}

/// The ports that routers dial: queue-proxy's in a Knative Pod, or else the `annotated` ones, or
/// else the first TCP port of an application container. A probe's port is never inferred.
pub fn traffic_ports<'c, C: ContainerView + 'c>(
    containers: impl Iterator<Item = &'c C> + Clone,
    mut annotated: Vec<Port>,
) -> Vec<Port> {
    let port = |(name, number): (&str, i32)| Port { name: name.to_owned(), number };
    if let Some(number) = containers.clone().find_map(queue_proxy::port_number) {
        return vec![port((queue_proxy::PORT_NAME, number))];
    }
    annotated.retain(|port| is_port_number(port.number));
    if !annotated.is_empty() {
        return annotated;
    }
    containers.filter(|c| is_application(*c)).flat_map(valid_ports).take(1).map(port).collect()
}

/// Whether `container` is neither a native sidecar nor a mesh proxy.
pub fn is_application(container: &impl ContainerView) -> bool {
    !container.is_native_sidecar() && !mesh::is_proxy(container.name())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use readyline_proto::v1::Container;

    use super::*;

    fn container(name: &str, ports: &[(&str, i32)]) -> Container {
        let ports = ports.iter().map(|&(name, number)| Port { name: name.into(), number });
        Container { name: name.into(), ports: ports.collect(), ..Container::default() }
    }

    fn dialled(containers: &[Container], annotation: &str) -> String {
        let annotated = read_annotation(annotation, containers);
        let ports = traffic_ports(containers.iter(), annotated.ports);
        let ports: Vec<_> = ports.iter().map(|p| format!("{}:{}", p.name, p.number)).collect();
        ports.join(" ")
    }

    #[test]
    fn the_annotation_wins_over_the_first_port_of_an_application() {
        let pod = [
            container("istio-proxy", &[("envoy", 15090)]),
            container("app", &[("bad", 0), ("http", 80), ("alias", 80), ("grpc", 50051)]),
            Container { native_sidecar: true, ..container("logs", &[("admin", 9000)]) },
        ];
        assert_eq!(dialled(&pod, ""), "http:80");
        assert_eq!(dialled(&pod, "grpc, 80 alias,admin,81"), "grpc:50051 http:80 admin:9000 :81");
        assert_eq!(dialled(&pod, "alias"), "alias:80");
        assert_eq!(dialled(&pod[2..], ""), "");
        for unknown in ["nope", "bad", "0", "65536", "-1"] {
            assert_eq!(dialled(&pod, unknown), "http:80");
            let list = format!("80,{unknown},later");
            assert_eq!(read_annotation(&list, &pod).first_unknown, Some(unknown));
        }
    }

    #[test]
    fn queue_proxy_is_known_by_its_name_and_its_port() {
        let pod =
            |name, port| [container("app", &[("http", 80)]), container(name, &[(port, 8012)])];
        assert_eq!(dialled(&pod("queue-proxy", "queue-port"), "80"), "queue-port:8012");
        assert_eq!(dialled(&pod("queue-proxy", "amqp"), ""), "http:80");
        assert_eq!(dialled(&pod("proxy", "queue-port"), ""), "http:80");
    }

    #[test]
    fn each_declared_port_is_read_once_however_long_the_annotation() {
        struct Counting(Container, Cell<usize>);
        impl ContainerView for Counting {
            fn name(&self) -> &str {
                self.0.name()
            }
            fn is_native_sidecar(&self) -> bool {
                false
            }
            fn tcp_ports(&self) -> impl Iterator<Item = (&str, i32)> {
                self.0.tcp_ports().inspect(|_| self.1.set(self.1.get() + 1))
            }
        }
        let ports: Vec<_> = (1..=3000).map(|number| ("", number)).collect();
        let pod = [Counting(container("app", &ports), Cell::new(0))];
        let annotation: String = (1..=60_000).map(|number| format!("{number},x,")).collect();
        let annotated = read_annotation(&annotation, &pod);
        assert_eq!(pod[0].1.get(), 3000);
        assert_eq!((annotated.ports.len(), annotated.is_truncated), (MAX_TRAFFIC_PORTS, true));
    }
}
