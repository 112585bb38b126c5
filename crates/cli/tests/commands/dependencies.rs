use std::process::Command;

/// All that a package links, itself included.
fn linked_by(package: &str) -> Vec<String> {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--edges=normal", "--prefix=none", "--package", package])
        .output()
        .unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let lines = String::from_utf8(tree.stdout).unwrap();
    lines.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

fn assert_lacks(package: &str, unwanted: &[&str]) {
    let linked = linked_by(package);
    assert!(linked.iter().any(|name| name == "mountwarden-policy"), "{linked:?}");
    let found = Vec::from_iter(linked.iter().filter(|name| unwanted.contains(&name.as_str())));
    assert!(found.is_empty(), "{package} links {found:?}");
}

#[test]
fn the_commands_on_files_and_the_kubectl_plugin_link_nothing_that_is_linuxs() {
    for package in ["mountwarden-review", "kubectl-mountwarden"] {
        assert_lacks(package, &["mountwarden-linux", "mountwarden-node"]);
    }
}

#[test]
fn the_programs_of_a_start_link_nothing_that_speaks_to_an_engine() {
    for package in ["mountwarden-shim", "mountwarden-hook", "mountwarden-agent"] {
        assert_lacks(package, &["clap", "mountwarden-grpc", "tokio"]);
    }
}
