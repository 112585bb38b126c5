//! What mountwarden decides, as pure functions.
//!
//! A [`spec::Spec`] and the [`Host`]'s facts make a [`Container`]; [`decide`] holds it against a
//! [`Policy`]. The shim, the hook and `mountwarden check` all take this one path.

#[macro_use]
mod keyword;

pub mod annotations;
mod binds;
pub mod capability;
mod changes;
mod container;
mod decision;
mod engines;
mod evidence;
mod exact_keys;
mod exec;
mod host;
mod identity;
mod idle_annotations;
pub mod kubelet;
mod labels;
pub mod language;
pub mod manifest;
mod model;
mod own_paths;
mod pattern;
pub mod plan;
mod reader;
mod rules;
mod seccomp;
pub mod settings;
mod shim_note;
pub mod spec;
pub mod sysctl;
mod text;
mod union_paths;
mod words;

pub use binds::{Bind, Class, Volume, VolumeKind};
use container::{Basis, capabilities_of};
pub use container::{Container, Request};
pub use decision::{Decision, decide};
pub use engines::Engine;
pub use exec::{decide_change, decide_exec};
pub use host::{Declared, DeclaredDevice, Host, ImageLinks, Injector, Labels, NodeFacts, Stage};
pub use identity::{EngineHints, Identity, Pod};
pub use keyword::Keyword;
pub use labels::NAME_LABEL;
pub use language::Compiled;
pub use model::{Allowance, Grant, HostPath, Match, Origin, Policy, Sourced, Union, timestamp};
use pattern::components;
pub use pattern::{NAMESPACE_PLACEHOLDER, beneath, clean, dotted, fits, for_namespace, names};
pub use reader::{MAX_FILE_BYTES, Problem, Source};
pub use rules::{
    Exemption, RESTRICTED_VOLUME_TYPES, SAFE_SYSCTLS, Scope, Violation, Warning, why_no_pod_sets,
};
pub use settings::Settings;
pub use shim_note::ShimNote;
pub use text::{ascii_json, file_name, listed, printable, quoted, shortened};
pub use words::{HostNamespace, Mode, Profile, Propagation, Rule, Strategy, Verdict};

/// Differs between any two builds that could compile one policy differently.
pub const FINGERPRINT: &str = env!("POLICY_FINGERPRINT");
