//! The same pods before and after the install.

use std::collections::BTreeMap;

use mountwarden_integration::cluster::*;
use mountwarden_integration::{Shell, assert_contains};
use serde_json::{Value, json};

/// The containers of `ordinary.yaml` that probe a volume.
const PROBES: [&str; 4] = ["disk", "sub-path", "memory", "local"];

/// What one container did, line by line, and whether it saw the image's files.
#[derive(Debug)]
struct Report {
    lines: Vec<String>,
    has_union: bool,
}

fn non_root() -> Value {
    json!({"runAsUser": 1001, "runAsGroup": 1001})
}

fn with_fs_group() -> Value {
    json!({"runAsUser": 1001, "runAsGroup": 1001, "fsGroup": 2000})
}

/// Each is a patch of `ordinary.yaml`.
fn variants(worker: &Worker) -> Vec<(&'static str, Value)> {
    let mut variants = vec![("non-root", json!({"spec": {"securityContext": non_root()}}))];
    if std::env::var_os("MOUNTWARDEN_SHORT").is_some() {
        return variants;
    }
    variants.push(("root", json!({})));
    variants.push(("fs-group", json!({"spec": {"securityContext": with_fs_group()}})));
    if worker.has_user_namespaces() {
        let spec = json!({"hostUsers": false, "securityContext": non_root()});
        variants.push(("user-namespace", json!({"spec": spec})));
    } else {
        not_on_this_guest("hostUsers: false, since its engine does not offer user namespaces");
    }
    variants
}

fn start<'a>(worker: &Worker, namespace: &'a Namespace, name: &str, patch: &Value) -> Pod<'a> {
    let dir = format!("/srv/{}/{name}", namespace.name);
    worker.sh(&format!("mkdir -p -m 777 {dir}"));
    namespace.claim_local(name, &dir);

    let mut pod = namespace.patched("ordinary", patch);
    pod["metadata"]["name"] = json!(name);
    pod["spec"]["volumes"][3]["persistentVolumeClaim"]["claimName"] = json!(name);
    namespace.create_pod(&pod)
}

fn run(worker: &Worker, variants: &[(&str, Value)]) -> BTreeMap<String, Report> {
    let namespace = Namespace::new(worker, "ordinary");
    let pods = variants.iter().map(|(name, patch)| start(worker, &namespace, name, patch));
    let mut reports = BTreeMap::new();
    for pod in Vec::from_iter(pods) {
        let ends = PROBES.map(|name| pod.container(name).ended());
        let reader = pod.container("reader");
        reader.running();
        let kept = reader.sh("grep -Hs . /mnt/*/nginx/last.log || true");
        for (name, end) in PROBES.into_iter().zip(ends) {
            let mut lines = Vec::from_iter(pod.container(name).logs().lines().map(str::to_owned));
            let is_kept = kept.contains(&format!("/mnt/{name}/nginx/last.log:kept"));
            lines.push(format!("its last write is in the volume: {is_kept}"));
            lines.push(format!("exit {}", end["exitCode"]));
            let has_union = end["message"] == "union\n";
            reports.insert(format!("{}/{name}", pod.name), Report { lines, has_union });
        }
    }
    reports
}

#[test]
fn ordinary_pods_read_write_and_end_the_same_with_mountwarden_as_without() {
    alone_on_bare_worker(|worker| {
        let variants = variants(worker);
        let without = run(worker, &variants);
        worker.guard();
        let with = run(worker, &variants);

        let mut differences = Vec::new();
        for (name, bare) in &without {
            let expected = ["yes: echo >>nginx/access.log", "in the volume: true", "exit 7"];
            assert_contains(&bare.lines.join("\n"), &expected);
            assert!(!bare.has_union, "{name}");

            let guarded = &with[name];
            if guarded.has_union == name.ends_with("/local") {
                differences.push(format!("{name} has a union: {}", guarded.has_union));
            }
            for (sign, these, those) in [('-', bare, guarded), ('+', guarded, bare)] {
                let own = these.lines.iter().filter(|line| !those.lines.contains(line));
                differences.extend(own.map(|line| format!("{name} {sign} {line}")));
            }
        }
        assert!(differences.is_empty(), "- without, + with:\n{}", differences.join("\n"));
    });
}
