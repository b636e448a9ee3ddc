//! Which of a pod's running containers is behind a port.

use std::{cell::OnceCell, collections::HashMap};

use super::{
    Site, arguments,
    known::{Effect, Settings},
};
use crate::manifest::spec::{Container, PodSpec, PortRef};

/// A container and the guesses about it, each made once however many probes go to it.
pub(super) struct Program<'s> {
    pub(super) container: &'s Container<'s>,
    loopback_ports: OnceCell<HashMap<i32, &'s str>>,
    settings: OnceCell<Settings<'s>>,
}

impl<'s> Program<'s> {
    /// The name of the setting that makes it listen on `port` at the loopback address alone.
    pub(super) fn binds_to_loopback(&self, port: i32) -> Option<&'s str> {
        let ports = self.loopback_ports.get_or_init(|| arguments::loopback_ports(self.container));
        ports.get(&port).copied()
    }

    pub(super) fn settings(&self) -> &Settings<'s> {
        self.settings.get_or_init(|| Settings::of(self.container))
    }

    /// Whether `port` seems to be the one that takes requests, and not one for management.
    pub(super) fn is_main_port(&self, port: i32) -> bool {
        let set = |effect| self.settings().get(effect).map(|setting| setting.port());
        match (set(Effect::ServingPort), set(Effect::HealthPort)) {
            (Some(Some(serving)), _) => serving == port,
            (_, Some(health)) if health.is_none_or(|health| health == port) => false,
            _ => self
                .container
                .ports
                .first()
                .is_none_or(|first| [0, port].contains(&first.container_port)),
        }
    }
}

/// The ports that a pod's running containers declare.
#[derive(Default)]
pub(super) struct Declared<'s> {
    pub(super) programs: Vec<Program<'s>>,
    /// The index of the program, and its name for the port.
    tcp_by_number: HashMap<i32, (usize, &'s str)>,
    pub(super) by_name: HashMap<&'s str, (&'s Container<'s>, i32)>,
}

impl<'s> Declared<'s> {
    pub(super) fn of(spec: &'s PodSpec<'s>) -> Self {
        let mut declared = Self::default();
        for (index, container) in spec.running_containers().enumerate() {
            declared.programs.push(Program {
                container,
                loopback_ports: OnceCell::new(),
                settings: OnceCell::new(),
            });
            for port in &container.ports {
                declared.by_name.entry(port.name).or_insert((container, port.container_port));
                if port.is_tcp() {
                    declared.tcp_by_number.entry(port.container_port).or_insert((index, port.name));
                }
            }
        }
        declared
    }

    pub(super) fn number(&self, port: PortRef<'_>) -> Option<i32> {
        match port {
            PortRef::Number(number) => Some(number),
            PortRef::Name(name) => self.by_name.get(name).map(|(_, number)| *number),
        }
    }

    /// Whether the settings of some container mention `port`.
    pub(super) fn is_mentioned(&self, port: i32) -> bool {
        // Real pods have fewer, and the limit keeps the work linear.
        const MOST_SEARCHED: usize = 16;
        let mut programs = self.programs.iter().take(MOST_SEARCHED);
        programs.any(|program| arguments::mentions_port(program.container, port))
    }

    /// The first container that declares `port` for TCP.
    pub(super) fn owner(&self, port: i32) -> Option<&'s Container<'s>> {
        self.tcp_by_number.get(&port).map(|(index, _)| self.programs[*index].container)
    }

    /// The program that answers `site` on `port`, and its name for the port. That is the site's
    /// own, unless only another declares the port.
    pub(super) fn listener(&self, site: &Site<'s>, port: i32) -> (&Program<'s>, &'s str) {
        let own =
            site.container.ports.iter().find(|own| own.container_port == port && own.is_tcp());
        let (index, name) = (own.map(|own| (site.container_index, own.name)))
            .or_else(|| self.tcp_by_number.get(&port).copied())
            .unwrap_or((site.container_index, ""));
        (&self.programs[index], name)
    }
}
