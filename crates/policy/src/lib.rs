//! What mountwarden decides, as pure functions.
//!
//! A [`spec::Spec`] and the [`Host`]'s facts make a [`Container`]; [`decide`] holds it against a
//! [`Policy`]. The shim, the hook and `mountwarden check` all take this one path.

#![forbid(unsafe_code)]

#[macro_use]
mod keyword;

pub mod annotations;
pub mod binds;
pub mod capability;
mod changes;
pub mod container;
pub mod decision;
mod engines;
mod evidence;
mod exact_keys;
pub mod exec;
pub mod host;
pub mod identity;
mod idle_annotations;
pub mod kubelet;
pub mod labels;
pub mod language;
pub mod manifest;
pub mod model;
pub mod pattern;
pub mod plan;
mod reader;
pub mod rules;
pub mod settings;
pub mod shim_note;
pub mod spec;
pub mod text;
mod union_paths;
mod words;

pub use container::Container;
pub use decision::{Decision, decide};
pub use engines::Engine;
pub use host::{Host, NodeFacts};
pub use identity::Identity;
pub use keyword::Keyword;
pub use model::Policy;
pub use settings::Settings;
pub use words::{Rule, Verdict};

/// Differs between any two builds that could compile one policy differently.
pub const FINGERPRINT: &str = env!("POLICY_FINGERPRINT");
