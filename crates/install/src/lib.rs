//! Installs mountwarden on a node, checks it there, and removes it.

mod advice;
pub mod coverage;
pub mod detect;
pub mod doctor;
pub mod held;
pub mod install;
pub mod installed;
pub mod integrity;
mod kernel;
mod places;
mod programs;
mod selinux;
