//! What is told to the admin.

pub mod counters;
pub mod journal;
