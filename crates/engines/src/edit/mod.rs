//! Changing files that belong to someone else, in a way that can be taken back.

pub mod base_spec;
mod step;
mod sysroot;
mod toml_file;
mod undo;
mod view;

pub use step::Step;
pub use sysroot::Sysroot;
pub use toml_file::TomlFile;
pub use undo::{Change, Kind};
pub use view::View;
