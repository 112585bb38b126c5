//! A tenant changes a bind's source between the verdict and the runtime's mount.

use mountwarden_integration::node::rounds;
use mountwarden_integration::*;
use serde_json::json;

use crate::evidence::{allocate, field};
use crate::races::{CANARY, Canary, swapping};

#[test]
fn a_bind_whose_source_is_swapped_shows_what_was_judged_or_is_refused() {
    on_node(|node| {
        let canary = Canary::hatch();
        node.grant("host_paths = [{ path = '/srv/open', write = true }]");
        write("/srv/open/data/file", "granted");
        let links = [("/srv/open/data".into(), CANARY.into())];
        let (journal, mut refused) = (Journal::start(node), 0);
        for way in [Way::ShimCrun, Way::HookCrun] {
            let mut bundle = Bundle::new(node, way);
            bundle.bind(mount("/srv/open/data", "/mnt"));
            for round in 0..rounds(40, 5000) {
                match swapping(round, &links, "/", || bundle.run("cat /mnt/file; : >/mnt/written"))
                {
                    Ok(shown) => assert_eq!(shown, "granted"),
                    // crun names only the hook, so the journal has the reason.
                    Err(error) => {
                        refused += 1;
                        assert!(round > 0 && error.contains("mountwarden"), "{error}");
                    }
                }
            }
        }
        let reasons = journal.messages("MOUNTWARDEN_VERDICT=deny");
        assert!(refused > 0 && reasons.len() == refused, "{refused}: {reasons:?}");
        reasons.iter().for_each(|reason| assert_contains(reason, &["[host-path]"]));
        canary.assert_unharmed();
    });
}

/// Has the shim hand over to a runtime that first runs `swap`, and puts a hook that runs `restore`
/// before ours. So only the runtime sees the swap.
fn swap_behind_the_shim(bundle: &mut Bundle, runtime: &str, swap: &str, restore: &str) {
    write("/srv/runtime", format!("#!/bin/sh -e\n{swap}\nexec {runtime} \"$@\""));
    sh("chmod +x /srv/runtime");
    write("/etc/mountwarden/node.toml", "runtime = '/srv/runtime'");
    let args = ["sh", "-ec", &format!("read -r _ || true; {restore}")];
    let hook = json!({"path": "/bin/sh", "args": args, "env": ["PATH=/usr/bin:/bin"]});
    bundle.spec["hooks"] = json!({"createRuntime": [hook]});
}

#[test]
fn two_granted_sources_that_change_places_make_no_read_only_path_writable() {
    on_node(|node| {
        let journal = Journal::start(node);
        node.grant("host_paths = ['/srv/both', { path = '/srv/both/open', write = true }]");
        let exchange = "cd /srv/both; mv open other; mv closed open; mv other closed";
        for (round, runtime) in ["runc", "crun"].into_iter().enumerate() {
            sh("mkdir -p /srv/both/{open,closed}");
            let mut bundle = Bundle::new(node, Way::ShimRunc);
            bundle.bind(mount("/srv/both/open", "/open"));
            bundle.bind(mount("/srv/both/closed", "/closed").read_only());
            swap_behind_the_shim(&mut bundle, runtime, "", ":");
            bundle.run("touch /open/honest; ! touch /closed/honest").unwrap();

            swap_behind_the_shim(&mut bundle, runtime, &format!("({exchange})"), exchange);
            bundle.run("touch /open/planted").unwrap_err();
            let reasons = journal.messages("MOUNTWARDEN_VERDICT=deny");
            assert_contains(&reasons[round], &["[host-path]", "\"/open\"", "changed meanwhile"]);

            // Where the destinations change places too, each source is found where it was judged.
            let mut bundle = Bundle::new(node, Way::ShimRunc);
            let volume = bundle.empty_dir("places");
            bundle.bind(mount(&volume, "/mnt")).bind(mount("/srv/both/open", "/mnt/open/at"));
            bundle.bind(mount("/srv/both/closed", "/mnt/closed/at").read_only());
            let both = format!("{exchange}; {}", exchange.replace("/srv/both", &volume));
            swap_behind_the_shim(&mut bundle, runtime, &format!("({exchange})"), &both);
            let error = bundle.run("touch /mnt/closed/at/planted").unwrap_err();
            assert_contains(&error, &["/mnt/closed/at/planted: Read-only"]);
            assert_eq!(sh("find /srv/both -type f"), "/srv/both/open/honest");
        }
    });
}

/// Makes a source that passes as `class`, and returns it.
fn source_of(class: &str, bundle: &Bundle) -> String {
    let (id, pod_dir) = (&bundle.id, &bundle.pod_dir);
    let in_tenants_reach = bundle.empty_dir("scratch");
    let link_to = |target: &str| {
        sh(&format!("ln -s {target} {in_tenants_reach}/link"));
        format!("{in_tenants_reach}/link")
    };
    let dir = |path: String| sh(&format!("mkdir -p {path}; echo {path}"));
    let cri = "/var/lib/containerd/io.containerd.grpc.v1.cri";
    match class {
        "granted" => dir("/srv/open/data".into()),
        "local-path volume" => dir("/opt/local-path-provisioner/pvc-1_tenant_data/sub".into()),
        "host log" => sh("touch /srv/app.log; echo /srv/app.log"),
        "device plugin" => {
            allocate(id, "app", &field(2, [field(1, "/mnt/it"), field(2, "/srv/gpu")].concat()));
            dir("/srv/gpu".into())
        }
        "CDI" => {
            let mounts =
                json!([{"hostPath": "/srv/cdi", "containerPath": "/mnt/it", "options": ["bind"]}]);
            let spec = json!({"cdiVersion": "0.5.0", "kind": "example.com/gpu", "containerEdits": {"mounts": mounts}});
            write("/etc/cdi/gpu.json", spec.to_string());
            dir("/srv/cdi".into())
        }
        "subPath of an image volume" => dir(format!("{cri}/image-volumes/sandbox{id}/digest/sub")),
        "link to a volume" => link_to(&bundle.empty_dir("own")),
        "link to the engine's" => link_to(&dir(format!("{cri}/containers/{id}/volumes/data"))),
        "link to the kubelet's" => {
            link_to(&sh(&format!("cd {pod_dir}; touch etc-hosts; realpath etc-hosts")))
        }
        "link to a subPath" => {
            let (from, at) =
                (dir("/srv/open/sub".into()), dir(format!("{pod_dir}/volume-subpaths/a/app/0")));
            sh(&format!("mount --bind {from} {at}"));
            link_to(&at)
        }
        _ => unreachable!(),
    }
}

#[test]
fn a_source_of_any_class_that_is_honest_only_while_it_is_judged_is_refused() {
    on_node(|node| {
        let (canary, journal) = (Canary::hatch(), Journal::start(node));
        node.grant(
            "host_paths = [{ path = '/srv/open', write = true }]\nmake_writable = '/srv/app.log'",
        );
        #[rustfmt::skip]
        let classes = [
            "granted", "local-path volume", "host log", "device plugin", "CDI",
            "subPath of an image volume", "link to a volume", "link to the engine's",
            "link to the kubelet's", "link to a subPath",
        ];
        for (class, runtime) in classes.into_iter().zip(["runc", "crun"].into_iter().cycle()) {
            let mut bundle = Bundle::new(node, Way::ShimRunc);
            let source = source_of(class, &bundle);
            bundle.bind(mount(&source, "/mnt/it").read_only());
            swap_behind_the_shim(&mut bundle, runtime, "", ":");
            assert_eq!(bundle.run("true"), Ok(String::new()), "{class}");

            let file = if std::path::Path::new(&source).is_file() { "file" } else { "" };
            let swap = format!("mv {source} {source}.honest; ln -s {CANARY}/{file} {source}");
            swap_behind_the_shim(
                &mut bundle,
                runtime,
                &swap,
                &format!("rm {source}; mv {source}.honest {source}"),
            );
            assert_contains(&bundle.run("cat /mnt/it/file").unwrap_err(), &["mountwarden"]);
            let reasons = journal.messages(&format!("MOUNTWARDEN_CONTAINER_ID={}", bundle.id));
            assert_contains(&reasons.concat(), &["[host-path]", "its source changed meanwhile"]);
        }
        canary.assert_unharmed();
    });
}
