//! Keeps the source of each of the engine's kernels, for reading or for other compilers.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::Path,
};

use crate::{Error, Result};

/// Writes `source` into the folder that `BEVY_INFER_DUMP` names, if that is set.
pub fn save(source: &str) -> Result<()> {
    let Some(folder) = std::env::var_os("BEVY_INFER_DUMP") else { return Ok(()) };
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(source);
    let file = Path::new(&folder).join(format!("{hash:016x}.wgsl"));
    std::fs::write(&file, source).map_err(|error| {
        Error::Device(format!("BEVY_INFER_DUMP: cannot write {}: {error}", file.display()))
    })
}
