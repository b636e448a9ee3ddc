//! Where backends come from.

mod mirror;
mod store;

pub(crate) use store::StoreSource;
