//! How a node stands, for Prometheus and for the Helm chart's pod.

#![forbid(unsafe_code)]

pub mod chart;
mod health;
pub mod metrics;
mod page;
