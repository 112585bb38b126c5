//! Each file in `config/examples` covers its project, and no more.

use mountwarden_integration::node::checkout;
use mountwarden_integration::*;
use mountwarden_policy::capability;
use serde_json::{Value, json};

use crate::upstream::{EXAMPLES, Workload};

fn example(file: &str) -> String {
    read(checkout().join("config/examples").join(file))
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

/// As containerd writes it on a node with AppArmor and SELinux. No container is the sandbox.
fn spec(workload: &Workload, namespace: &str, container: Option<(&str, &str)>) -> Value {
    let base = read(checkout().join("config/containerd/base-runtime-spec.json"));
    let mut spec: Value = serde_json::from_str(&base).unwrap();
    spec["annotations"] = json!({
        "io.kubernetes.cri.container-type": container.map_or("sandbox", |_| "container"),
        "io.kubernetes.cri.sandbox-name": workload.pod,
        "io.kubernetes.cri.sandbox-namespace": namespace,
    });
    let namespaces = spec["linux"]["namespaces"].as_array_mut().unwrap();
    namespaces.retain(|entry| !workload.host_namespaces.iter().any(|kind| entry["type"] == *kind));
    if let Some((name, needs)) = container {
        spec["annotations"]["io.kubernetes.cri.container-name"] = json!(name);
        spec["process"]["apparmorProfile"] = json!("cri-containerd.apparmor.d");
        needs.split_whitespace().for_each(|need| add_need(&mut spec, need));
    }
    spec
}

fn add_need(spec: &mut Value, need: &str) {
    match need {
        "unconfined" => spec["process"]["apparmorProfile"] = json!(""),
        "spc_t" => spec["process"]["selinuxLabel"] = json!("system_u:system_r:spc_t:s0"),
        "privileged" => {
            capability::KNOWN.iter().for_each(|name| add_need(spec, &format!("+{name}")));
            add_need(spec, "unconfined");
            spec["linux"]["maskedPaths"] = json!([]);
            spec["linux"]["readonlyPaths"] = json!([]);
            spec["linux"]["resources"]["devices"] = json!([{"allow": true, "access": "rwm"}]);
        }
        _ if need.starts_with('+') => {
            let name = need.replace('+', "CAP_");
            push(&mut spec["process"]["capabilities"]["bounding"], json!(name));
        }
        _ => {
            let source = need.split(':').next().unwrap();
            let mut options = vec!["rbind", if need.ends_with(":ro") { "ro" } else { "rw" }];
            for (mark, propagation) in [(":slave", "rslave"), (":shared", "rshared")] {
                options.extend(need.contains(mark).then_some(propagation));
            }
            let destination = format!("/mnt/{}", spec["mounts"].as_array().unwrap().len());
            let bind = json!({"type": "bind", "source": source, "destination": destination, "options": options});
            push(&mut spec["mounts"], bind);
        }
    }
}

/// Writes every spec that asks for something, and returns their paths.
fn write_specs(workloads: &[Workload], namespace: Option<&str>) -> Vec<String> {
    let mut paths = Vec::new();
    for workload in workloads {
        let namespace = namespace.unwrap_or(workload.namespace);
        let sandbox = (!workload.host_namespaces.is_empty()).then_some(None);
        for container in workload.containers.iter().copied().map(Some).chain(sandbox) {
            let name = container.map_or("sandbox", |(name, _)| name);
            let path = format!("/srv/specs/{namespace}/{}/{name}.json", workload.pod);
            write(&path, spec(workload, namespace, container).to_string());
            paths.push(path);
        }
    }
    paths
}

/// The specs that `policy` denies.
fn denied(node: &Node, policy: &str, specs: &[String]) -> Vec<String> {
    write("/srv/candidate.toml", policy);
    let mut args = vec!["check", "--json", "--policy", "/srv/candidate.toml"];
    args.extend(specs.iter().map(String::as_str));
    let checked = node.mountwarden(&args);
    assert_eq!(checked.stdout.lines().count(), specs.len(), "{}", checked.stderr);
    let verdicts = checked.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let denials = verdicts.filter(|line| line["verdict"] != "allow");
    denials.map(|line| line["spec"].as_str().unwrap().to_owned()).collect()
}

fn on_node_with_systemd_and_apparmor(test: impl FnOnce(&Node)) {
    on_node(|node| {
        write("/etc/mountwarden/node.toml", "apparmor = true\n");
        write("/run/systemd/journal/dev-log", "");
        sh("ln -s /run/systemd/journal/dev-log /dev/log");
        test(node);
    });
}

#[test]
fn the_examples_lint_together_and_warn_only_of_the_root_that_their_projects_need() {
    on_node_with_systemd_and_apparmor(|node| {
        let dir = checkout().join("config/examples");
        let files = sh(&format!("LC_ALL=C ls '{}'", dir.display()));
        // The policy's own tests cover the one that is for no project.
        let of_projects = files.lines().filter(|file| *file != "pod-security.toml");
        assert!(of_projects.eq(EXAMPLES.iter().map(|(file, _)| *file)), "{files}");

        let findings = node.mountwarden(&["policy", "lint", dir.to_str().unwrap()]);
        for finding in findings.outcome().unwrap().lines() {
            let is_of_root = finding.contains("gives root on the node to all who can make a pod")
                || finding.contains("is as good as privileged")
                || finding.contains("whoever can make or label a namespace");
            assert!(is_of_root, "{finding}");
        }
    });
}

#[test]
fn an_example_admits_its_project_and_not_the_same_pods_in_another_namespace() {
    on_node_with_systemd_and_apparmor(|node| {
        for (file, workloads) in EXAMPLES {
            let specs = write_specs(workloads, None);
            assert_eq!(denied(node, "", &specs), specs, "without {file}");
            assert_eq!(denied(node, &example(file), &specs), [""; 0], "with {file}");

            let neighbours = write_specs(workloads, Some(&format!("{}-2", workloads[0].namespace)));
            assert_eq!(denied(node, &example(file), &neighbours), neighbours, "with {file}");
        }
    });
}

/// Each way to make a line of a grant allow less.
fn narrowings(line: &str) -> Vec<String> {
    // One of these covers the others only where /usr is merged.
    let overlaps = ["\"/lib\"", "\"/usr/lib\"", "\"/etc/os-release\""];
    let allows_nothing = ["#", "[", "]", "version", "name", "match"];
    if line.is_empty()
        || line.ends_with('[')
        || allows_nothing.iter().any(|start| line.starts_with(start))
        || overlaps.iter().any(|path| line.contains(path))
    {
        return Vec::new();
    }
    let mut lines = vec![String::new()];
    if line.contains("write = true") {
        lines.push(line.replace("write = true", "write = false"));
    }
    if line.starts_with("capabilities") || line.starts_with("host_namespaces") {
        let names: Vec<_> = line.split('"').skip(1).step_by(2).collect();
        let key = line.split(' ').next().unwrap();
        lines.extend(names.iter().map(|dropped| {
            format!("{key} = {:?}", Vec::from_iter(names.iter().filter(|name| *name != dropped)))
        }));
    }
    lines
}

#[test]
fn nothing_can_be_taken_from_an_example() {
    on_node_with_systemd_and_apparmor(|node| {
        for (file, workloads) in EXAMPLES {
            let (specs, text) = (write_specs(workloads, None), example(file));
            let mut tried = 0;
            for (index, line) in text.lines().enumerate() {
                for narrower in narrowings(line) {
                    let mut lines: Vec<_> = text.lines().collect();
                    lines[index] = &narrower;
                    let is_needed = !denied(node, &lines.join("\n"), &specs).is_empty();
                    assert!(is_needed, "{file}:{} could be {narrower:?}", index + 1);
                    tried += 1;
                }
            }
            assert_ne!(tried, 0, "{file}");
        }
    });
}
