//! Who a caller is, as its certificate or its token proves.

use std::fmt;

/// A name that a caller has proved. The kinds are apart, so that no CA can vouch for a user.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    User(String),
    Group(String),
    Uri(String),
    Dns(String),
}

/// All the names of one caller.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Identity(Vec<Subject>);

impl Identity {
    /// `None` without a name.
    pub(crate) fn new(subjects: Vec<Subject>) -> Option<Self> {
        (!subjects.is_empty()).then_some(Self(subjects))
    }

    /// The name by which it is shown and its use is counted.
    pub(crate) fn name(&self) -> &Subject {
        &self.0[0]
    }

    pub(crate) fn subjects(&self) -> &[Subject] {
        &self.0
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Subject::User(name) | Subject::Group(name) | Subject::Uri(name) | Subject::Dns(name)) =
            self.name();
        name.escape_debug().fmt(f)
    }
}
