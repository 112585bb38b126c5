//! The Helm chart, its image and the example grants.

mod admission;
mod cluster;
mod daemon_pod;
mod examples;
mod knowledge;
mod live_policy;
mod manifests;
mod manual;
mod plugin;
mod pod_security;
mod rights;
mod rollout;
mod upstream;
