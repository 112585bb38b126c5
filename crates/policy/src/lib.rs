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
pub mod evidence;
mod exact_keys;
pub mod exec;
pub mod host;
mod host_log;
pub mod identity;
mod idle_annotations;
pub mod judged;
pub mod kubelet;
pub mod labels;
pub mod language;
pub mod manifest;
pub mod model;
pub mod pattern;
pub mod plan;
pub mod rules;
pub mod settings;
pub mod spec;
pub mod text;
mod union_paths;

pub use container::Container;
pub use decision::{Decision, Verdict, decide};
pub use engines::Engine;
pub use host::Host;
pub use identity::Identity;
pub use keyword::Keyword;
pub use model::Policy;
pub use rules::Rule;
pub use settings::Settings;

/// Differs between any two builds that could compile one policy differently.
pub const FINGERPRINT: &str = env!("POLICY_FINGERPRINT");
