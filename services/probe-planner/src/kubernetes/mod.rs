//! What the Kubernetes API server refuses or drops, and what an old kubelet cannot do.

pub(crate) mod names;
mod skew;
mod validate;

pub(crate) use skew::apply_versions;
pub(crate) use validate::{check_handler_count, validate};
