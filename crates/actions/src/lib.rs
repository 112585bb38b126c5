//! The admission step, and what is done for a container that passes it. Each action has one home,
//! which holds its part in the hook, its part in the agent, and its undo.

pub mod admission;
mod check_volumes;
pub mod collect;
mod device;
pub mod fuse;
pub mod heal;
mod host_label;
mod host_log;
mod leaks;
mod own_path;
pub mod plan;
mod siblings;
mod start;
mod sysctl;
pub mod threads;
pub mod union;
mod verify;
mod view;

use start::{NeedsHook, Start};
use view::View;
