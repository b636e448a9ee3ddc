//! What a handler knows of its caller.
//!
//! Nothing is filtered silently. A request that touches several namespaces needs the role in each,
//! or nothing of it is stored. One that names none needs it in all, as do a tracker without
//! `--namespace` and an xDS wildcard without a namespace. A denied xDS name gets a resource error,
//! and the client's other names go on.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
};

use tonic::{Request, Status};

use super::roles::{Role, Roles, Scope};
use crate::{
    identity::{Identity, Subject},
    reload::Reloaded,
    sync::lock,
};

/// One xDS stream may name any number of namespaces.
const MOST_REMEMBERED: usize = 1024;

/// The caller of a method, who holds the method's role in some namespace.
#[derive(Clone)]
pub struct Caller(Option<Arc<Grant>>);

/// One call's use of a role.
pub(super) struct Grant {
    pub(super) identity: Arc<Identity>,
    role: Role,
    roles: Arc<Reloaded<Roles>>,
    /// Whether the call was let into each namespace that it asked for. `None` stands for all.
    verdicts: Mutex<BTreeMap<Option<String>, bool>>,
}

impl Caller {
    /// The caller of a server without roles, or from within the process.
    pub const UNRESTRICTED: Self = Self(None);

    /// The caller of `request`. It fails if the request did not come through a server's checks.
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let caller = request.extensions().get().cloned();
        caller.ok_or_else(|| Status::permission_denied("the call was not admitted"))
    }

    /// Checks that the caller holds the method's role in `namespace` or, for `None`, in all.
    /// A stream ends when a check that it has made would come out otherwise.
    pub fn check(&self, namespace: Option<&str>) -> Result<(), Status> {
        let Some(grant) = &self.0 else { return Ok(()) };
        // Held across the check, so that a reload either comes first or sees this namespace.
        let mut verdicts = lock(&grant.verdicts);
        let roles = grant.roles.current();
        let verdict = grant.check(&roles, scope(namespace));
        let is_full = verdicts.len() >= MOST_REMEMBERED;
        if is_full && grant.check(&roles, Scope::Everywhere).is_ok() {
            verdicts.insert(None, true);
        } else if !is_full || verdict.is_ok() {
            // A pass is never forgotten: what it let in may still be on the stream.
            *verdicts.entry(namespace.map(str::to_owned)).or_default() |= verdict.is_ok();
        }
        verdict
    }

    pub(super) fn name(&self) -> Option<&Subject> {
        self.0.as_ref().map(|grant| grant.identity.name())
    }

    pub(super) fn with(grant: Arc<Grant>) -> Self {
        Self(Some(grant))
    }
}

impl Grant {
    pub(super) fn new(identity: Arc<Identity>, role: Role, roles: Arc<Reloaded<Roles>>) -> Self {
        Self { identity, role, roles, verdicts: Mutex::default() }
    }

    /// Whether the roles, as they are now, give the call what it was given.
    pub(super) fn holds(&self) -> Result<(), Status> {
        let verdicts = lock(&self.verdicts);
        let roles = self.roles.current();
        for (namespace, &was_let_in) in verdicts.iter() {
            match self.check(&roles, scope(namespace.as_deref())) {
                Err(denial) if was_let_in => return Err(denial),
                // An xDS client asks for a name once on each stream.
                Ok(()) if !was_let_in => {
                    return Err(Status::unavailable("the caller has a new right; call again"));
                }
                _ => {}
            }
        }
        self.check(&roles, Scope::Anywhere)
    }

    fn check(&self, roles: &Roles, scope: Scope<'_>) -> Result<(), Status> {
        let Self { identity, role, .. } = self;
        if roles.allow(identity, *role, scope) {
            return Ok(());
        }
        Err(Status::permission_denied(format!("{identity} does not hold the {role} role {scope}")))
    }
}

fn scope(namespace: Option<&str>) -> Scope<'_> {
    namespace.map_or(Scope::Everywhere, Scope::Namespace)
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Caller").field(&self.0.as_ref().map(|grant| &grant.identity)).finish()
    }
}
