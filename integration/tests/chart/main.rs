//! The Helm chart, its image and the example grants.

mod admission;
mod cluster;
mod daemon_pod;
mod examples;
mod manifests;
mod pod_security;
mod rollout;
mod taint;
mod upstream;
