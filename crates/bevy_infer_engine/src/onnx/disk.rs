//! Reads a model and its external weights from the file system.

use std::{collections::HashMap, fmt, fs, path::Path};

use super::Model;
use crate::{Error, Limits, Result, error::ensure};

impl Model {
    /// Reads an `.onnx` file and the external weights beside it, under the default [`Limits`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_file_within(path, Limits::default())
    }

    /// Reads an `.onnx` file and the external weights beside it. `limits` also hold whenever the
    /// model is lowered.
    pub fn from_file_within(path: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        let path = path.as_ref();
        limits.check_files(file_len(path)?)?;
        let read = |path: &Path| fs::read(path).map_err(|error| unreadable(path, error));
        let model = Self::from_bytes_within(read(path)?, limits)?;
        model.check_files_beside(path)?;
        let mut files = HashMap::new();
        for name in model.external_files() {
            let content = read(&folder_of(path).join(&name))?;
            files.insert(name, content);
        }
        model.with_external_files(files)
    }

    /// Refuses [external files](Self::external_files) that are too large, or are links out of the
    /// folder of `path`, the model's own file. If that is a link too, as in Hugging Face's cache,
    /// they may also lead to the folder that it leads to.
    pub fn check_files_beside(&self, path: &Path) -> Result<()> {
        let resolve = |path: &Path| path.canonicalize().map_err(|error| unreadable(path, error));
        let mut total = 0u64;
        for name in self.external_files() {
            let file = resolve(&folder_of(path).join(&name))?;
            let inside = file.starts_with(resolve(folder_of(path))?)
                || file.parent() == resolve(path)?.parent();
            ensure!(inside, "`{name}` links to a file outside the model's folder");
            total = total.saturating_add(file_len(&file)?);
        }
        self.limits.check_files(total)
    }
}

fn file_len(path: &Path) -> Result<u64> {
    let metadata = fs::metadata(path).map_err(|error| unreadable(path, error))?;
    if metadata.is_file() {
        Ok(metadata.len())
    } else {
        Err(unreadable(path, "it is no regular file"))
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref())
}

fn unreadable(path: &Path, reason: impl fmt::Display) -> Error {
    Error::Input(format!("cannot read {}: {reason}", path.display()))
}
