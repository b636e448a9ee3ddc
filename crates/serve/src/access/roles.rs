//! The file that binds identities to roles in namespaces.

use std::{collections::HashMap, fmt, path::Path, sync::Arc};

use readyline_proto::check_namespace;
use serde::Deserialize;

use crate::{
    identity::{Identity, Subject},
    reload::{FileError, Reloaded},
};

const ALL_NAMESPACES: &str = "*";

type Namespaces = Arc<[String]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    Reader,
    Writer,
    Tracker,
}

/// Where a role is needed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scope<'a> {
    Anywhere,
    Namespace(&'a str),
    Everywhere,
}

#[derive(Debug)]
pub(super) struct Roles {
    by_subject: HashMap<Subject, Vec<(Role, Namespaces)>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RolesFile {
    bindings: Vec<Binding>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Binding {
    role: Role,
    namespaces: Vec<String>,
    #[serde(default)]
    service_accounts: Vec<String>,
    #[serde(default)]
    users: Vec<String>,
    #[serde(default)]
    groups: Vec<String>,
    #[serde(default)]
    uris: Vec<String>,
    #[serde(default)]
    dns_names: Vec<String>,
}

/// Checks that the three services could start with this roles file, and call each other.
pub fn check_roles(path: &Path) -> Result<(), FileError> {
    let loaded = Reloaded::load(vec![path.to_owned()], |files| {
        let roles = Roles::parse(&files[0].bytes).map_err(|problem| files[0].error(problem))?;
        let binds_tracker =
            roles.by_subject.values().flatten().any(|(role, _)| *role == Role::Tracker);
        binds_tracker.then_some(()).ok_or_else(|| {
            files[0].error("expected a binding of the role tracker, which backend-tracker and revision-state need")
        })
    });
    loaded.map(drop)
}

impl Roles {
    pub(super) fn parse(yaml: &[u8]) -> Result<Self, String> {
        // Without a snippet: the flag may have been given the path of a secret by mistake.
        let options = serde_saphyr::options! { with_snippet: false };
        let file: RolesFile = serde_saphyr::from_slice_with_options(yaml, options)
            .map_err(|error| error.to_string())?;
        let mut by_subject: HashMap<Subject, Vec<_>> = HashMap::new();
        for (index, binding) in file.bindings.iter().enumerate() {
            let at = |problem| format!("bindings[{index}]: {problem}");
            let namespaces = binding.namespaces().map_err(at)?;
            for subject in binding.subjects().map_err(at)? {
                by_subject.entry(subject).or_default().push((binding.role, namespaces.clone()));
            }
        }
        Ok(Self { by_subject })
    }

    pub(super) fn binds_tokens(&self) -> bool {
        self.by_subject.keys().any(|name| matches!(name, Subject::User(_) | Subject::Group(_)))
    }

    /// Every role includes reading.
    pub(super) fn allow(&self, identity: &Identity, needed: Role, scope: Scope<'_>) -> bool {
        let covers = |bound: &String| match scope {
            Scope::Anywhere => true,
            Scope::Namespace(namespace) => bound == ALL_NAMESPACES || bound == namespace,
            Scope::Everywhere => bound == ALL_NAMESPACES,
        };
        (identity.subjects().iter().filter_map(|subject| self.by_subject.get(subject)).flatten())
            .filter(|(role, _)| *role == needed || needed == Role::Reader)
            .any(|(_, namespaces)| namespaces.iter().any(covers))
    }
}

impl Binding {
    fn namespaces(&self) -> Result<Namespaces, String> {
        if self.namespaces.is_empty() {
            return Err(format!("namespaces: expected some, or \"{ALL_NAMESPACES}\" for all"));
        }
        for name in self.namespaces.iter().filter(|name| *name != ALL_NAMESPACES) {
            check_namespace(name).map_err(|error| format!("namespaces: {error}"))?;
        }
        Ok(self.namespaces.as_slice().into())
    }

    fn subjects(&self) -> Result<Vec<Subject>, String> {
        let accounts = self.service_accounts.iter().map(|text| service_account(text));
        let mut subjects: Vec<Subject> = accounts.collect::<Result<_, _>>()?;
        subjects.extend(self.users.iter().cloned().map(Subject::User));
        subjects.extend(self.groups.iter().cloned().map(Subject::Group));
        subjects.extend(self.uris.iter().cloned().map(Subject::Uri));
        subjects.extend(self.dns_names.iter().map(|name| Subject::Dns(name.to_ascii_lowercase())));
        if subjects.is_empty() {
            return Err("expected serviceAccounts, users, groups, uris or dnsNames".to_owned());
        }
        Ok(subjects)
    }
}

fn service_account(text: &str) -> Result<Subject, String> {
    let is_name = |name: &str| !name.is_empty() && !name.contains(['/', ':', '*']);
    match text.split_once('/') {
        Some((namespace, name)) if check_namespace(namespace).is_ok() && is_name(name) => {
            Ok(Subject::User(format!("system:serviceaccount:{namespace}:{name}")))
        }
        _ => Err(format!("serviceAccounts: expected NAMESPACE/NAME, not {text:?}")),
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reader => "reader",
            Self::Writer => "writer",
            Self::Tracker => "tracker",
        })
    }
}

impl fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anywhere => f.write_str("in any namespace"),
            Self::Namespace(namespace) => write!(f, "in the namespace {namespace}"),
            Self::Everywhere => f.write_str("in all namespaces, as a call that names none must"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &[u8] = b"bindings:
- {role: writer, namespaces: [shop], serviceAccounts: [ci/deployer], dnsNames: [CI.example]}
- {role: reader, namespaces: ['*'], groups: [sre]}";

    #[test]
    fn a_role_holds_only_where_and_for_whom_it_is_bound() {
        let roles = Roles::parse(FILE).unwrap();
        let user = Subject::User("system:serviceaccount:ci:deployer".into());
        let deployer = Identity::new(vec![user.clone()]).unwrap();
        assert!(roles.allow(&deployer, Role::Writer, Scope::Namespace("shop")));
        assert!(roles.allow(&deployer, Role::Reader, Scope::Anywhere));
        assert!(!roles.allow(&deployer, Role::Reader, Scope::Namespace("shop2")));
        assert!(!roles.allow(&deployer, Role::Reader, Scope::Everywhere));
        assert!(!roles.allow(&deployer, Role::Tracker, Scope::Anywhere));

        // One binding's role does not reach into another's namespaces.
        let both = Identity::new(vec![user, Subject::Group("sre".into())]).unwrap();
        assert!(roles.allow(&both, Role::Reader, Scope::Everywhere));
        assert!(!roles.allow(&both, Role::Writer, Scope::Namespace("bank")));

        let reads = |subject| {
            roles.allow(&Identity::new(vec![subject]).unwrap(), Role::Reader, Scope::Anywhere)
        };
        assert!(reads(Subject::Dns("ci.example".into())));
        assert!(!reads(Subject::Dns("sre".into())));
    }

    #[test]
    fn a_mistake_in_the_file_is_named_with_its_place() {
        for (binding, expected) in [
            ("role: admin, namespaces: [a], users: [u]", "line 1"),
            ("role: reader, namespaces: [a], user: [u]", "unknown field `user`"),
            ("role: reader, users: [u]", "namespaces"),
            ("role: reader, namespaces: [], users: [u]", "bindings[0]: namespaces"),
            ("role: reader, namespaces: ['a*'], users: [u]", "bindings[0]: namespaces"),
            ("role: reader, namespaces: [a]", "bindings[0]: expected serviceAccounts"),
            ("role: reader, namespaces: [a], serviceAccounts: [a/*]", "NAMESPACE/NAME"),
        ] {
            let error = Roles::parse(format!("bindings: [{{{binding}}}]").as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{binding}: {error}");
        }
        assert!(Roles::parse(b"").is_err(), "an emptied file must not withdraw every role");
        assert!(Roles::parse(b"bindings: []").is_ok());
    }
}
