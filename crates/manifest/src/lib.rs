//! Kubernetes manifests, judged by the rules that a node applies. No I/O.
//!
//! An [`Inventory`] reads the objects of every input. A [`Judge`] then turns each workload's pod
//! into the containers that a node would see, and has `decide` judge those.

mod advice;
mod any_node;
mod blame;
mod chores;
mod custom;
mod field;
mod forecast;
mod grant_index;
pub mod image;
mod inventory;
mod judge;
mod judgement;
pub mod names;
mod pod;
mod storage;
mod text;
mod workload;

pub use field::Position;
pub use inventory::{Inventory, Remark, Unjudged};
pub use judge::Judge;
pub use judgement::{Finding, Judgement, Note};
pub use text::read_objects;
pub use workload::Workload;

/// Of one file, or of standard input.
pub const MAX_BYTES: usize = 2 << 30;
/// In one pod, of all kinds together.
pub const MAX_CONTAINERS: usize = 1000;
