//! Which build of the tracker is measured.

use std::path::PathBuf;

use readyline_integration::Launcher;

#[derive(Clone, Debug)]
pub(crate) enum Build {
    /// The one beside the benchmark.
    Own,
    /// The one in this folder.
    Baseline(PathBuf),
}

impl Build {
    pub(crate) fn choose<'a>(&self, tracker: &'a mut Launcher) -> &'a mut Launcher {
        match self {
            Self::Own => tracker,
            Self::Baseline(folder) => tracker.binary_in(folder),
        }
    }
}
