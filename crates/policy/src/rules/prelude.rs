//! The names that nearly every rule uses.

pub use super::definition::Exemption::*;
pub use super::definition::Scope::*;
pub use super::definition::{Check, Definition, FUSE_HINT, Finding, Reach, joined};
pub use crate::{Allowance, Container, Profile, listed, quoted};
