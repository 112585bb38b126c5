//! Changing files that belong to someone else, in a way that can be taken back.

pub mod base_spec;
mod root;
mod step;
mod toml_file;
mod undo;
mod view;

pub use root::Root;
pub use step::Step;
pub use toml_file::TomlFile;
pub use undo::{Change, Kind};
pub use view::View;
