//! `scripts/bench`: each figure beside its baseline, taken in turns on one throwaway node.

mod admission;
mod agent;
mod crowd;
mod fleet;
mod fuse;
mod manifests;
mod measure;
mod nri;
mod owners;
mod pods;
mod start;
mod unions;

use std::process::ExitCode;

use mountwarden_integration::node::main_on_node;
use mountwarden_integration::*;

type Part = (&'static str, fn(&Node));

const PARTS: [Part; 13] = [
    ("pods", pods::run),
    ("start", start::run),
    ("copies", unions::copies),
    ("unions", unions::overlays),
    ("owners", owners::run),
    ("fuse", fuse::run),
    ("agent", agent::run),
    ("admission", admission::run),
    ("fleet", fleet::run),
    ("manifests", manifests::run),
    ("growth", manifests::growth),
    ("plugin", manifests::of_cluster),
    // Last, since it may replace the node's containerd.
    ("nri", nri::run),
];

fn main() -> ExitCode {
    let chosen = Vec::from_iter(std::env::args().skip(1));
    if !chosen.iter().all(|word| PARTS.iter().any(|(name, _)| name == word)) {
        eprintln!("usage: scripts/bench [{}]...", PARTS.map(|(name, _)| name).join("|"));
        return ExitCode::from(2);
    }
    main_on_node(|node| {
        node.copy_programs();
        measure::build_floors();
        let _journal = Journal::start(node);
        let processor = sh("sed -n 's/^model name.*: //p' /proc/cpuinfo | uniq -c | xargs");
        println!("{processor}; Linux {}; {}", sh("uname -r"), sh("runc --version | sed -n 1p"));
        for (name, run) in PARTS {
            if chosen.is_empty() || chosen.iter().any(|word| word == name) {
                measure::heading(name);
                run(node);
                sh("rm -rf /etc/mountwarden");
            }
        }
        true
    })
}
