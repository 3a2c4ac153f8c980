//! Has rustdoc compile the snippets of the manual.

#[doc = include_str!("../README.md")]
mod readme {}
#[doc = include_str!("../docs/agents.md")]
mod agents {}
#[doc = include_str!("../docs/cameras.md")]
mod cameras {}
#[doc = include_str!("../docs/exporting.md")]
mod exporting {}
#[doc = include_str!("../docs/from-unity.md")]
mod from_unity {}
#[doc = include_str!("../docs/getting-started.md")]
mod getting_started {}
#[doc = include_str!("../docs/limits.md")]
mod limits {}
#[doc = include_str!("../docs/models.md")]
mod models {}
#[doc = include_str!("../docs/plugin.md")]
mod plugin {}
#[doc = include_str!("../docs/textures.md")]
mod textures {}
#[doc = include_str!("../docs/time.md")]
mod time {}
#[doc = include_str!("../docs/troubleshooting.md")]
mod troubleshooting {}
