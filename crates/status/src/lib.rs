//! How a node stands, for Prometheus and for the Helm chart's pod.

pub mod chart;
mod health;
pub mod metrics;
mod page;
