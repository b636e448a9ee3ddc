//! How much input one call may bring. Below these limits time and memory grow linearly.

/// All files together. Ten thousand workloads saved from a cluster are about 40 MiB.
pub const INPUT_BYTES: usize = 64 << 20;
/// The name of a file, which each of its diagnostics repeats.
pub(crate) const FILE_NAME_BYTES: usize = 1024;
/// Lists and mappings inside each other. The schemas of large CRDs reach about 40.
pub(crate) const DEPTH: usize = 100;
/// The characters that can open a value, in all files. A typical workload has 100 to 400. They
/// bound the size of the trees, and unlike values they can be counted before any parsing.
const MARKS: usize = 5_000_000;
/// What aliases may repeat in all files, counted in bytes of the tree that they stand for.
const ALIASED_BYTES: usize = 64 << 20;
/// Containers in all workloads.
const CONTAINERS: usize = 200_000;
/// Items in one list that the planner reads, such as a pod's containers or a container's `env`.
pub(crate) const LIST_ITEMS: usize = 10_000;
/// Diagnostics in one response.
const DIAGNOSTICS: usize = 250_000;
/// Diagnostics of one level kept for one workload. Any more would not be read.
pub(crate) const DIAGNOSTICS_PER_LEVEL: usize = 200;
/// Values in one pod that `Render` copies. The API server takes no object of more than 3 MiB.
pub(crate) const RENDERED_VALUES: usize = 200_000;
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
    #[error("the input has too many values: more than the limit of {MARKS} of the marks ,:-?[{{")]
    Marks,
    /// Aliases repeat too much.
    #[error("YAML aliases expand to more than the limit of {} MiB", ALIASED_BYTES >> 20)]
    Aliases,
    /// One pod is too large to render.
    #[error("the workload has more than the limit of {RENDERED_VALUES} values to render")]
    Rendered,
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
    marks: usize,
    aliased_bytes: usize,
    containers: usize,
    diagnostics: usize,
}

impl Budget {
    pub(crate) fn spend_marks(&mut self, text: &str) -> Result<(), Limit> {
        // Without branches and in byte-wide sums, which the compiler turns into vector code.
        let is_mark =
            |&byte: &u8| b",:-?[{".iter().fold(0, |found, &mark| found | u8::from(byte == mark));
        let count = |chunk: &[u8]| usize::from(chunk.iter().map(is_mark).sum::<u8>());
        spend(&mut self.marks, text.as_bytes().chunks(128).map(count).sum(), MARKS, Limit::Marks)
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
