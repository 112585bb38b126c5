//! The agent's event loop, which decides when each action's work is due.

pub mod event_loop;
mod jobs;
