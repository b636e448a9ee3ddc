//! A value made from files, and made again when they change.
//!
//! The files are compared by content, which sees through the symbolic links that Kubernetes swaps.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use crate::sync::lock;

/// A file cannot be read, or does not hold what it should.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct FileError {
    path: PathBuf,
    problem: String,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct File {
    path: PathBuf,
    pub(crate) bytes: Vec<u8>,
}

type Reading = Result<Vec<File>, FileError>;

pub(crate) struct Reloaded<T> {
    paths: Vec<PathBuf>,
    parse: fn(&[File]) -> Result<T, FileError>,
    current: Mutex<Arc<T>>,
    readings: Mutex<Readings>,
}

struct Readings {
    latest: Reading,
    /// Whether `latest` has been put to use, or reported as bad.
    is_settled: bool,
}

impl File {
    fn read(path: &Path) -> Result<Self, FileError> {
        let path = path.to_owned();
        match fs::read(&path) {
            Ok(bytes) => Ok(Self { path, bytes }),
            Err(error) => Err(FileError { path, problem: error.to_string() }),
        }
    }

    pub(crate) fn error(&self, problem: impl ToString) -> FileError {
        FileError { path: self.path.clone(), problem: problem.to_string() }
    }
}

impl<T> Reloaded<T> {
    /// `parse` is given the files in the order of `paths`.
    pub(crate) fn load(
        paths: Vec<PathBuf>,
        parse: fn(&[File]) -> Result<T, FileError>,
    ) -> Result<Self, FileError> {
        let files = read_all(&paths)?;
        let current = Mutex::new(Arc::new(parse(&files)?));
        let readings = Mutex::new(Readings { latest: Ok(files), is_settled: true });
        Ok(Self { paths, parse, current, readings })
    }

    pub(crate) fn current(&self) -> Arc<T> {
        lock(&self.current).clone()
    }

    /// Reads the files, and returns whether the value is new. A change counts once two calls in a
    /// row have seen it, so that a file is not taken half-written, or a certificate before its key.
    pub(crate) fn refresh(&self) -> bool {
        let reading = read_all(&self.paths);
        let mut readings = lock(&self.readings);
        if reading != readings.latest {
            *readings = Readings { latest: reading, is_settled: false };
            return false;
        }
        if std::mem::replace(&mut readings.is_settled, true) {
            return false;
        }
        match reading.and_then(|files| (self.parse)(&files)) {
            Ok(value) => {
                *lock(&self.current) = Arc::new(value);
                let paths: Vec<_> = self.paths.iter().map(|path| path.to_string_lossy()).collect();
                tracing::info!("reloaded {}", paths.join(", "));
                true
            }
            Err(error) => {
                tracing::error!("keeping the last good version of {error}");
                false
            }
        }
    }
}

fn read_all(paths: &[PathBuf]) -> Reading {
    paths.iter().map(|path| File::read(path)).collect()
}
