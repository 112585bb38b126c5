//! What the node knows of its cluster, and its link to `mountwarden-kube`, which tells it.

pub mod chart;
pub mod link;
pub mod records;
