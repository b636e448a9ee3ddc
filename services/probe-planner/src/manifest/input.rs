//! What the files of a request hold: workloads, Services, other kinds and what is unreadable.

use std::collections::BTreeMap;

use readyline_proto::v1::{Diagnostic, SkippedFile};

use super::{
    Object,
    folders::{Folders, Reading},
    sorter,
};
use crate::{
    Error,
    cluster::Cluster,
    document::{Node, Source},
    limits::Budget,
};

/// A Kubernetes Service.
pub(crate) struct ServiceObject<'s> {
    pub(crate) source: &'s Source<'s>,
    /// The folder of its file, if that was found in one.
    pub(crate) folder: &'s str,
    pub(crate) is_found: bool,
    pub(crate) root: Node<'s>,
}

#[derive(Default)]
pub(crate) struct Input<'s> {
    pub(crate) workloads: Vec<Object<'s>>,
    /// They are also counted as skipped.
    pub(crate) services: Vec<ServiceObject<'s>>,
    pub(crate) skipped_kinds: BTreeMap<String, i32>,
    pub(crate) skipped_files: Vec<SkippedFile>,
    pub(crate) diagnostics: Vec<Diagnostic>,
}

impl<'s> Input<'s> {
    /// With `folders` it reads as a linter does, and also looks inside Templates and custom
    /// resources, of which no revision can be stored. `progress` is called after each file.
    pub(crate) fn read(
        sources: &'s [Source<'s>],
        folders: Option<&'s Folders<'s>>,
        cluster: &Cluster,
        budget: &mut Budget,
        progress: &mut dyn FnMut(),
    ) -> Result<Self, Error> {
        let is_found = |source| folders.is_some_and(|folders| folders.is_found(source));
        for source in sources.iter().filter(|source| !is_found(source)) {
            budget.spend_marks(&source.text).map_err(|limit| Error::limit(limit, source, 0))?;
        }
        let mut input = Self::default();
        for source in sources {
            let sorted = match folders.map_or(Ok(Reading::default()), |all| all.reading(source)) {
                Ok(reading) => sorter::sort(source, reading, folders.is_some(), cluster, budget)?,
                Err(reason) => Err(reason),
            };
            match sorted {
                Ok(file) => input.append(file),
                Err(reason) => input
                    .skipped_files
                    .push(SkippedFile { file: source.name.to_owned(), reason: reason.into() }),
            }
            progress();
        }
        Ok(input)
    }

    fn append(&mut self, file: Self) {
        self.workloads.extend(file.workloads);
        self.services.extend(file.services);
        self.diagnostics.extend(file.diagnostics);
        for (kind, count) in file.skipped_kinds {
            *self.skipped_kinds.entry(kind).or_default() += count;
        }
    }
}
