//! The shim judges what starts a process, and leaves all else to the runtime.

use mountwarden_integration::*;
use serde_json::{Value, json};

#[test]
fn probes_go_on_after_a_grant_expires_and_a_restart_is_told_why_not() {
    on_node(|node| {
        let engine = Containerd::start(node);
        let container = Container { add_capabilities: vec!["NET_ADMIN"], ..Container::default() };
        for way in Way::SHIMS {
            node.grant("capabilities = 'NET_ADMIN'\nexpires = 2999-01-01");
            let pod = engine.pod(Pod::via(way));
            let app = pod.start(&container);
            node.grant("capabilities = 'NET_ADMIN'\nexpires = 2020-01-01");
            assert_eq!(app.sh("echo alive"), "alive");
            app.remove();
            assert_contains(
                &pod.try_start(&container).unwrap_err(),
                &["NET_ADMIN", "expired at 2020-01-01"],
            );
            pod.delete();
        }
    });
}

#[test]
fn an_exec_is_judged_on_what_it_adds() {
    on_node(|node| {
        let podman = Podman::start(node);
        for way in Way::SHIMS {
            node.set_policy("defaults.profile = 'restricted'");
            let app = podman.run(&Pod::via(way), &Container::hardened());
            assert_eq!(app.podman(&["exec", "--user=2002"], &["id", "-u"]).unwrap(), "2002");
            for (option, rule) in
                [("--privileged", "[capabilities]"), ("--user=0", "[run-as-root]")]
            {
                assert_contains(&app.podman(&["exec", option], &["true"]).unwrap_err(), &[rule]);
            }
            node.set_policy("version = 1");
            assert_eq!(app.podman(&["exec", "--user=0"], &["id", "-u"]).unwrap(), "0");
            app.remove();

            let mut bundle = Bundle::new(node, way);
            bundle.start("sleep 600").unwrap();
            let exec = |cap| bundle.runtime(&["exec", "--cap", cap, &bundle.id, "true"]);
            exec("CAP_CHOWN").unwrap();
            assert_contains(&exec("CAP_SYS_PTRACE").unwrap_err(), &["SYS_PTRACE", "tenant/web"]);
            bundle.delete();
        }
    });
}

#[test]
fn a_restore_reaches_the_runtime_only_with_the_privileged_profile() {
    on_node(|node| {
        for way in Way::SHIMS {
            let mut bundle = Bundle::new(node, way);
            bundle.save("true");
            let restore = || {
                bundle
                    .runtime(&[
                        "restore",
                        "--image-path=/srv/none",
                        "--bundle",
                        &bundle.dir,
                        &bundle.id,
                    ])
                    .unwrap_err()
            };
            node.grant("privileged = true");
            assert_contains(&restore(), &["[restore]"]);
            node.grant("profile = 'privileged'");
            assert!(!restore().contains("mountwarden"), "{}", restore());
        }
    });
}

#[test]
fn other_commands_answer_as_the_runtime_does_and_never_open_the_policy() {
    on_node(|node| {
        node.set_policy("this is no policy");
        for (shim, bare) in [(Way::ShimRunc, Way::HookRunc), (Way::ShimCrun, Way::HookCrun)] {
            let mut bundle = Bundle::new(node, shim);
            bundle.start("sleep 600").unwrap();
            let id = &bundle.id;
            for args in [
                "--version".into(),
                format!("state {id}"),
                "list --quiet".into(),
                "state none 2>/dev/null; echo $?".into(),
            ] {
                let answer = |way: Way| sh(&format!("set +e; {} {args}", way.program()));
                assert_eq!(answer(shim), answer(bare));
            }
            for args in
                [format!("state {id}"), format!("kill {id} CONT"), format!("delete --force {id}")]
            {
                sh(&format!("strace -o /run/trace -e trace=%file {} {args}", shim.program()));
                let trace = read("/run/trace");
                assert!(trace.contains("node.toml") && !trace.contains("policy"), "{trace}");
            }
        }
    });
}

#[test]
fn a_spec_with_no_plan_is_untouched_and_one_that_gets_the_hook_keeps_every_field() {
    on_node(|node| {
        const UNKNOWN: &str = r#"{"z":1e400,"a":[18446744073709551616,"\u00e9"]}"#;
        let own_hook = json!({"path": "/bin/sh", "args": ["sh", "-c", "/bin/cat >/run/hooked"], "future": true});
        for way in Way::SHIMS {
            for has_plan in [false, true] {
                let mut bundle = Bundle::new(node, way);
                if has_plan {
                    let logs = bundle.empty_dir("logs");
                    bundle.annotate("mountwarden/union", "overlay").bind(mount(&logs, "/var/log"));
                }
                bundle.spec["hooks"] = json!({"createRuntime": [own_hook], "someDay": []});
                bundle.spec["linux"]["future"] = json!("UNKNOWN");
                bundle.spec["future"] = json!("UNKNOWN");
                bundle.save("cat /var/log/build.log");
                let written = read(bundle.config()).replace("\"UNKNOWN\"", UNKNOWN);
                write(bundle.config(), &written);

                assert_eq!(
                    bundle.runtime(&["run", "-b", &bundle.dir, &bundle.id]).unwrap(),
                    "from the image"
                );
                sh("rm /run/hooked");
                let after = read(bundle.config());
                assert_eq!(after == written, !has_plan);
                let mut after: Value =
                    serde_json::from_str(&after.replace(UNKNOWN, "\"UNKNOWN\"")).unwrap();
                after["hooks"].as_object_mut().unwrap().remove("poststop");
                after["hooks"]["createRuntime"].as_array_mut().unwrap().truncate(1);
                assert_eq!(after, bundle.spec);
            }
        }
    });
}

#[test]
fn a_runtime_that_is_missing_or_is_the_shim_itself_is_named() {
    on_node(|node| {
        let bundle = Bundle::new(node, Way::ShimRunc);
        for (runtime, cause) in
            [("/srv/none".into(), "running /srv/none"), (Way::ShimCrun.program(), "is this shim")]
        {
            write("/etc/mountwarden/node.toml", format!("runtime = '{runtime}'"));
            assert_contains(&bundle.runtime(&["list"]).unwrap_err(), &[cause]);
        }
    });
}

/// A rootless podman calls its runtime in a user namespace, where root's files are nobody's.
#[test]
fn a_rootless_caller_is_judged_by_the_nodes_policy() {
    on_node(|node| {
        let mut app = Bundle::new(node, Way::ShimRunc);
        app.add_capability("CAP_NET_ADMIN").save("true");
        write("/etc/mountwarden/node.toml", "runtime = '/bin/echo'");
        let rootless = "setpriv --reuid=1001 --regid=1001 --clear-groups unshare --map-root-user";
        let create = format!("{rootless} {} create -b {} id", Way::ShimRunc.program(), app.dir);
        assert_contains(&try_sh(&create).unwrap_err(), &["[capabilities]"]);
        node.set_policy("[defaults]\nmode = 'audit'");
        assert_eq!(sh(&create), format!("create -b {} id", app.dir));
    });
}

#[test]
fn the_profile_added_for_fuse_does_not_satisfy_the_seccomp_rule() {
    on_node(|node| {
        node.grant("fuse = true");
        let mut bundle = Bundle::new(node, Way::ShimRunc);
        bundle.spec["linux"].as_object_mut().unwrap().remove("seccomp");
        bundle
            .with_profile_for_fuse()
            .annotate("mountwarden/fuse", "app")
            .start("sleep 600")
            .unwrap();
        assert_contains(&read(bundle.config()), &["SCMP_ACT_ERRNO"]);

        node.set_policy("defaults.profile = 'restricted'");
        let scan = try_sh(&format!("{}/mountwarden scan --json", node::BIN));
        assert_contains(&scan.unwrap_err(), &["\"rule\":\"seccomp\""]);
        bundle.delete();
        // The edited spec again, as at a restart, and as the hook reads it.
        let again = bundle.runtime(&["create", "-b", &bundle.dir, &bundle.id]);
        assert_contains(&again.unwrap_err(), &["[seccomp]"]);
    });
}
