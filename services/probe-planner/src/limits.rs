//! How much input one call may bring. Below these limits time and memory grow linearly.

/// All files together. Ten thousand workloads saved from a cluster are about 40 MiB.
pub const INPUT_BYTES: usize = 64 << 20;
/// The name of a file, which each of its diagnostics repeats.
pub(crate) const FILE_NAME_BYTES: usize = 1024;
/// Lists and mappings inside each other. The schemas of large CRDs reach about 40.
pub(crate) const DEPTH: usize = 100;
/// Scalars, lists and mappings in all files. A typical workload has 100 to 400.
const VALUES: usize = 5_000_000;
/// What aliases may repeat in all files, counted in bytes of the tree that they stand for.
const ALIASED_BYTES: usize = 64 << 20;
/// Containers in all workloads.
const CONTAINERS: usize = 200_000;
/// Items in one list that the planner reads, such as a pod's containers or a container's `env`.
pub(crate) const LIST_ITEMS: usize = 10_000;
/// Diagnostics in one response.
const DIAGNOSTICS: usize = 250_000;
/// Diagnostics kept for one workload. Any more would not be read.
pub(crate) const DIAGNOSTICS_PER_WORKLOAD: usize = 200;
/// Models in one call of `Recompile`.
pub(crate) const RECOMPILED_MODELS: usize = 1_000;

/// A limit that the input has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    /// Too many bytes.
    #[error("the input is larger than the limit of {} MiB", INPUT_BYTES >> 20)]
    InputBytes,
    /// Nested too deeply.
    #[error("nesting is deeper than the limit of {DEPTH} levels")]
    Depth,
    /// Too many values.
    #[error("the input has more than the limit of {VALUES} values")]
    Values,
    /// Aliases repeat too much.
    #[error("YAML aliases expand to more than the limit of {} MiB", ALIASED_BYTES >> 20)]
    Aliases,
    /// Too many containers.
    #[error("the input has more than the limit of {CONTAINERS} containers")]
    Containers,
    /// Too many diagnostics.
    #[error("the input draws more than the limit of {DIAGNOSTICS} diagnostics")]
    Diagnostics,
}

/// What one call has used so far.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    values: usize,
    aliased_bytes: usize,
    containers: usize,
    diagnostics: usize,
}

impl Budget {
    pub(crate) fn spend_value(&mut self) -> Result<(), Limit> {
        spend(&mut self.values, 1, VALUES, Limit::Values)
    }

    pub(crate) fn spend_aliased(&mut self, bytes: usize) -> Result<(), Limit> {
        spend(&mut self.aliased_bytes, bytes, ALIASED_BYTES, Limit::Aliases)
    }

    pub(crate) fn spend_containers(&mut self, count: usize) -> Result<(), Limit> {
        spend(&mut self.containers, count, CONTAINERS, Limit::Containers)
    }

    pub(crate) fn spend_diagnostics(&mut self, count: usize) -> Result<(), Limit> {
        spend(&mut self.diagnostics, count, DIAGNOSTICS, Limit::Diagnostics)
    }
}

fn spend(used: &mut usize, amount: usize, most: usize, limit: Limit) -> Result<(), Limit> {
    *used = used.saturating_add(amount);
    if *used > most { Err(limit) } else { Ok(()) }
}
