//! `mountwarden policy export admission`, on a real API server.

mod agreement;
mod generate;
mod limits;
mod objects;
mod refusals;
mod updates;

use mountwarden_integration::cluster::ControlPlane;
use mountwarden_integration::*;

/// An API server takes seconds to start, so a test runs several cases on one.
fn on_api_server(cases: &[fn(&Node)]) {
    on_node(|node| {
        let Some(_control_plane) = ControlPlane::start(node) else { return };
        if node::tool("kubectl").is_some() {
            cases.iter().for_each(|case| case(node));
        }
    });
}
