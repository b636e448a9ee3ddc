//! Variables in probes that will not be replaced by their values.

use std::{collections::HashMap, fmt::Arguments};

use super::Site;
use crate::{
    Code,
    findings::{Findings, shortened},
    shell,
};

/// A variable's name in some text.
#[derive(Clone, Copy)]
enum Reference<'t> {
    /// `$(NAME)`
    Kubernetes(&'t str),
    /// `${NAME}`
    Braced(&'t str),
    /// `$NAME`
    Shell(&'t str),
}

fn references(text: &str) -> impl Iterator<Item = Reference<'_>> {
    // `$$` is Kubernetes' escape for a dollar sign.
    text.split("$$").flat_map(|part| part.split('$').skip(1)).filter_map(|rest| {
        let inside = rest.strip_prefix(['(', '{']).unwrap_or(rest);
        let (name, after) = inside.split_at(
            inside.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(inside.len()),
        );
        match rest.starts_with('(') {
            _ if name.is_empty() => None,
            true => after.starts_with(')').then_some(Reference::Kubernetes(name)),
            false if rest.starts_with('{') && after.contains('}') => Some(Reference::Braced(name)),
            false => Some(Reference::Shell(name)),
        }
    })
}

/// Whether `name` may be one of those that `envFrom` brings, going by its capitals.
fn may_be_imported(site: &Site<'_>, name: &str) -> bool {
    site.container.has_env_from
        && name.starts_with(|c: char| c.is_ascii_uppercase())
        && !name.contains(|c: char| c.is_ascii_lowercase())
}

pub(super) fn check(site: &Site<'_>, findings: &mut Findings) {
    let handlers = site.handlers;
    let get = handlers.http_get.as_ref();
    let command = handlers.exec.as_ref().map_or(&[][..], |exec| &exec.command);
    let fields = [
        ("path", get.map(|get| get.path)),
        ("host", site.target.map(|target| target.host)),
        ("service", handlers.grpc.map(|grpc| grpc.service)),
    ];
    let fields = || fields.iter().filter_map(|&(field, text)| Some((field, text?)));
    let header_values =
        || get.into_iter().flat_map(|get| &get.http_headers).map(|header| header.value);
    if !fields()
        .map(|(_, text)| text)
        .chain(header_values())
        .chain(command.iter().copied())
        .any(|text| text.contains('$'))
    {
        return;
    }

    let is_literal: HashMap<&str, bool> = site
        .container
        .env
        .iter()
        .map(|variable| (variable.name, variable.value.is_some()))
        .collect();
    let mut check_sent = |text: &str, field: Arguments<'_>| {
        // `$metadata` is an ordinary path, so the bare form counts only for a likely variable.
        if references(text).any(|found| match found {
            Reference::Shell(name) => is_literal.contains_key(name) || may_be_imported(site, name),
            _ => true,
        }) {
            let message = "variables are never expanded here, so this is sent exactly as written";
            findings.add(
                Code::VariableNotExpanded,
                site.target_path(field),
                message,
                "write the value itself, or use exec with a shell",
            );
        }
    };
    fields().for_each(|(field, text)| check_sent(text, format_args!(".{field}")));
    header_values()
        .enumerate()
        .for_each(|(index, value)| check_sent(value, format_args!(".httpHeaders[{index}].value")));
    check_command(site, command, &is_literal, findings);
}

fn check_command(
    site: &Site<'_>,
    command: &[&str],
    is_literal: &HashMap<&str, bool>,
    findings: &mut Findings,
) {
    let has_shell = shell::uses_shell(command);
    let problem = |found, argument_is_script: bool| match found {
        Reference::Kubernetes(name) => match is_literal.get(name) {
            Some(_) if site.kind.is_none() => {
                Some((name, "nothing is expanded in a hook's command"))
            }
            Some(true) => None,
            Some(false) => Some((
                name,
                "only variables with a literal value are expanded, and this one has valueFrom",
            )),
            // In a shell, `$(hostname)` runs a program.
            None if has_shell && name.contains(|c: char| c.is_ascii_lowercase()) => None,
            None => Some((name, "only variables with a literal value under env are expanded")),
        },
        Reference::Shell(name) | Reference::Braced(name) => {
            // A script for awk or the like has variables of its own.
            let is_variable =
                is_literal.contains_key(name) || !argument_is_script && may_be_imported(site, name);
            (!has_shell && is_variable).then_some((name, "no shell runs this command"))
        }
    };
    for (index, argument) in command.iter().enumerate() {
        let is_script = argument.contains(char::is_whitespace);
        if let Some((name, cause)) =
            references(argument).find_map(|found| problem(found, is_script))
        {
            let name = shortened(name);
            findings.add(
                Code::ExecVariableNotExpanded,
                site.path(format_args!(".exec.command[{index}]")),
                format_args!("the command does not get the value of {name}: {cause}"),
                format_args!("run it through a shell, as in [sh, -c, '... \"${name}\"']"),
            );
        }
    }
}
