use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::*;

use crate::admin::*;

#[test]
fn from_the_package_to_enforcement_and_back_no_running_container_is_disturbed() {
    on_node(|node| {
        let (journal, engine) = (Journal::start(node), containerd_with(node, ""));
        let original = read(CONFIG);
        let old_pod = engine.pod(pod("old"));
        let old = old_pod.start(&with_net_admin());
        let mut running = vec![(old.pid(), &old)];
        let undisturbed = |running: &[(u32, &RunningContainer)]| {
            for (pid, container) in running {
                assert_eq!((container.exit_code(), container.pid()), (None, *pid));
                assert_eq!(container.sh("echo entered"), "entered");
            }
        };

        sh(&format!("dpkg --install {}/*.deb", build_packages()));
        assert_eq!(read(CONFIG), original);
        let report = sh(&format!("mountwarden install --restart-command '{RESTART}'"));
        assert_contains(
            &report,
            &["audit mode", "To enforce", "older than the install: tenant/old"],
        );
        undisturbed(&running);

        // Audit: one pod runs on, and one leaves nothing but a journal entry.
        let new_pod = engine.pod(pod("new").annotated("mountwarden/union", "overlay"));
        let logging = with_net_admin().with(mount(&new_pod.empty_dir("logs"), "/var/log"));
        let new = new_pod.start(&logging);
        assert_eq!(new.sh("cat /var/log/build.log"), "from the image");
        running.push((new.pid(), &new));
        let nightly =
            || engine.admits(Pod { host_pid: true, ..pod("nightly") }, &Container::default());
        nightly().unwrap();
        journal.expect(&["would refuse", "tenant/nightly"]);
        assert_contains(&sh("mountwarden scan"), &["audit", "old", "new", "capabilities"]);
        sh("mkdir /etc/mountwarden/policy.d; cd /etc/mountwarden/policy.d
            mountwarden policy suggest >running.toml
            mountwarden policy suggest --journal | tee journal.toml");

        enforce();
        assert!(!sh("mountwarden scan").contains("deny"));
        let stranger = || engine.admits(pod("stranger"), &with_net_admin());
        assert_contains(&stranger().unwrap_err(), &["mountwarden refused", "NET_ADMIN"]);
        nightly().unwrap();
        new_pod.start(&with_net_admin()).remove();
        assert_contains(
            &sh("mountwarden doctor"),
            &["runc, through containerd, refused", "tenant/old"],
        );

        let daemon = containerd_pid();
        upgrade_package();
        assert_eq!(containerd_pid(), daemon);
        undisturbed(&running);
        assert_contains(&stranger().unwrap_err(), &["mountwarden refused"]);

        assert_contains(&sh("dpkg --remove mountwarden"), &["pass-through"]);
        assert_eq!(read(CONFIG), original);
        undisturbed(&running);
        stranger().unwrap();
        // This pod still calls the shim's path, and one of its containers names the hook.
        new_pod
            .start(&Container { add_capabilities: vec!["SYS_TIME"], ..Container::default() })
            .remove();
        assert_ne!(node.container_state(), "");
        new.remove();
        assert_eq!(node.container_state(), "");
        new_pod.delete();
        sh("/opt/mountwarden/bin/mountwarden uninstall");
        assert_eq!(traces(), "/etc/mountwarden");
        assert_eq!(sh("cd /etc/mountwarden; echo *"), "policy.d policy.toml");
        old.remove();
        old_pod.delete();
    });
}

#[test]
fn a_second_install_changes_nothing_and_restarts_nothing() {
    on_node(|node| {
        containerd_with(node, "");
        install("");
        let state = || {
            (
                containerd_pid(),
                sh("find /etc/{containerd,mountwarden} /opt -type f -printf '%p %i %T@\n'"),
            )
        };
        let before = state();
        install("");
        assert_eq!(state(), before);
        mountwarden("uninstall");
        assert_eq!(traces(), "");
    });
}

#[test]
fn each_handler_keeps_its_own_runtime_through_an_install_a_removal_and_another_install() {
    on_node(|node| {
        write(
            "/usr/local/bin/gpu-runtime",
            "#!/bin/sh\necho \"$@\" >>/srv/gpu.log\nexec runc \"$@\"\n",
        );
        sh("chmod +x /usr/local/bin/gpu-runtime");
        let handler = |name, kind, program| {
            format!(
                "[{HANDLERS}.{name}]\nruntime_type = 'io.containerd.{kind}'\noptions.BinaryName = '{program}'\n"
            )
        };
        let handlers = [
            ("runc", "runc.v2", "crun"),
            ("gpu", "runc.v2", "gpu-runtime"),
            ("gvisor", "runsc.v1", ""),
        ];
        let engine = containerd_with(node, &handlers.map(|(a, b, c)| handler(a, b, c)).concat());
        node.set_policy("version = 1");
        assert_contains(&install(""), &["(runc, gpu)", "Unguarded: the handler gvisor"]);

        let pods =
            [engine.pod(pod("plain")), engine.pod(Pod { handler: Some("gpu"), ..pod("gpu") })];
        let check = |is_guarded: bool| {
            let [plain, gpu] = pods.each_ref().map(|pod| pod.start(&Container::default()));
            sh(&format!("test -e /run/containerd/runc/k8s.io/{}/status", plain.id));
            let log = read("/srv/gpu.log");
            assert!(log.contains(&gpu.id) && !log.contains(&plain.id));
            for (pod, container) in pods.iter().zip([plain, gpu]) {
                container.remove();
                assert_eq!(pod.try_start(&with_net_admin()).is_err(), is_guarded);
            }
        };
        check(true);
        mountwarden("uninstall");
        check(false);
        install("--force");
        check(true);
    });
}

#[test]
fn install_enforces_over_running_containers_only_when_told_to() {
    on_node(|node| {
        let engine = containerd_with(node, "");
        let (original, old_pod) = (read(CONFIG), engine.pod(pod("router")));
        let old = old_pod.start(&with_net_admin());
        node.set_policy("version = 1\n");

        let refused = try_mountwarden(&format!("install --restart-command '{RESTART}'"));
        assert_eq!(refused.code, Some(1));
        assert_contains(
            &refused.stdout,
            &["router", "capabilities", "audit", "policy suggest", "--force"],
        );
        assert_eq!((read(CONFIG), traces()), (original, "/etc/mountwarden".into()));

        install("--force");
        old.sh("true");
        // The policy that install stored outlasts a typo.
        node.set_policy("[defaults]\nmod = 'audit'\n");
        assert_contains(&read("/var/lib/mountwarden/last-valid-policy"), &["version = 1"]);
        assert_contains(
            &engine.admits(pod("router"), &with_net_admin()).unwrap_err(),
            &["[capabilities]"],
        );
    });
}

#[test]
fn the_hook_alone_guards_old_pods_too_and_judges_nothing_once_removed() {
    on_node(|node| {
        let engine = containerd_with(node, "");
        let (original, old_pod) = (read(CONFIG), engine.pod(pod("old")));
        node.set_policy("version = 1");
        assert_contains(&install("--hook-only"), &["The hook guards", "the rule sysctls"]);
        assert_contains(
            &old_pod.try_start(&with_net_admin()).unwrap_err(),
            &["mountwarden refused"],
        );
        assert_contains(&mountwarden("doctor"), &["runc, called directly, refused"]);
        let running = old_pod.start(&Container::default());

        // Until it restarts, containerd goes on adding the hook.
        mountwarden("uninstall --no-restart");
        assert_eq!(read(CONFIG), original);
        old_pod.start(&with_net_admin()).remove();
        running.remove();
        assert_contains(&mountwarden("uninstall"), &["has yet to restart"]);
        restart_containerd();
        mountwarden("uninstall");
        assert_eq!(traces(), "/etc/mountwarden");
    });
}

#[test]
fn install_edits_the_import_that_the_running_containerd_obeys() {
    on_node(|node| {
        let decoy = "version = 2\n";
        write(CONFIG, decoy);
        write(
            "/srv/main.toml",
            "version = 2\nimports = ['/srv/conf.d/*.toml', 'late*.toml']\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'lost'\n",
        );
        write("/srv/conf.d/cri.toml", Containerd::plain_config(node));
        // Whether this is imported depends on containerd's release.
        write("/srv/late.toml", Containerd::plain_config(node));
        let engine = start_containerd("--config /srv/main.toml");
        node.set_policy("version = 1");
        assert_contains(&install(""), &["Wrote /srv/"]);
        assert_eq!(read(CONFIG), decoy);
        engine.admits(pod("plain"), &Container::default()).unwrap();
        assert_contains(
            &engine.admits(pod("router"), &with_net_admin()).unwrap_err(),
            &["refused"],
        );
    });
}

#[test]
fn a_containerd_with_no_config_file_gets_one_and_loses_it_again() {
    on_node(|_| {
        start_containerd("");
        install("");
        assert_contains(&sh("containerd config dump"), &["/opt/mountwarden/bin/mountwarden-shim"]);
        mountwarden("uninstall");
        assert_eq!(sh("ls /etc | grep -c containerd || true"), "0");
        assert_eq!(traces(), "");
    });
}

/// k3s itself is not here, so `sed` renders its template.
#[test]
fn containerd_obeys_what_install_adds_to_a_k3s_template() {
    on_node(|node| {
        let dir = "/var/lib/rancher/k3s/agent/etc/containerd";
        let base = Containerd::plain_config(node)
            + &format!("[{HANDLERS}.runc]\nruntime_type = 'io.containerd.runc.v2'\n");
        write(format!("{dir}/config.toml"), &base);
        write("/srv/base", &base);
        write(
            "/srv/k3s",
            format!(
                "cd {dir}; cp /srv/base config.toml
                 [ ! -e config.toml.tmpl ] || sed -e '/template \"base\"/{{r /srv/base' -e 'd}}' config.toml.tmpl >config.toml
                 {RESTART}"
            ),
        );
        let engine = start_containerd(&format!("-c {dir}/config.toml"));
        node.set_policy("version = 1");
        mountwarden("install --restart-command 'sh /srv/k3s'");
        engine.admits(pod("plain"), &Container::default()).unwrap();
        assert_contains(
            &engine.admits(pod("router"), &with_net_admin()).unwrap_err(),
            &["refused"],
        );
        mountwarden("doctor");
        mountwarden("uninstall");
        assert_eq!(sh(&format!("ls {dir}")), "config.toml");
        engine.admits(pod("router"), &with_net_admin()).unwrap();
    });
}
