//! Where backends come from.

mod input;
mod mirror;
pub(crate) mod pods;
mod store;

pub(crate) use input::{INPUT_QUEUE, Input, Resumptions};
pub(crate) use store::StoreSource;
