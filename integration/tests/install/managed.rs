//! Nodes on which a plain edit of the engine's config would guard nothing, or not for long.

use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::*;

use crate::admin::*;
use crate::tree::*;

const K0S: &str = "/etc/k0s/containerd.toml";
const K0S_DROP_IN: &str = "/etc/k0s/containerd.d/zz-mountwarden.toml";
const MICROK8S: &str = "/var/snap/microk8s/current/args";

fn with_runc(options: &str) -> String {
    format!("version = 2\n[{HANDLERS}.runc]\nruntime_type = 'io.containerd.runc.v2'\n{options}\n")
}

#[test]
fn each_spelling_of_the_runtimes_key_names_the_shim_unless_they_disagree() {
    on_node(|_| {
        let agreeing =
            with_runc("options = { BinaryName = '/usr/bin/crun', binaryname = '/usr/bin/crun' }");
        round_trip("", &[(CONFIG, &agreeing)], |_| {
            assert_eq!(file(CONFIG).matches(SHIM).count(), 2)
        });

        round_trip("", &[(CONFIG, &with_runc("options.binaryName = 'crun'"))], |_| {
            assert_contains(
                &file(CONFIG),
                &[&format!("binaryName = \"{SHIM}"), "BinaryName = \"/opt"],
            );
        });

        lay_out(&[(CONFIG, &agreeing.replacen("crun", "runc", 1))]);
        is_refused("", &["BinaryName = \"/usr/bin/runc\" and binaryname = \"/usr/bin/crun\""]);

        let main = format!("imports = ['more.toml']\n{}", with_runc("options.BinaryName = 'crun'"));
        let [main, more] = [main, with_runc("options.binaryName = 'runc'")].map(|text| {
            text.replace("version = 2", "version = 3").replace("grpc.v1.cri", "cri.v1.runtime")
        });
        lay_out(&[(CONFIG, &main), ("/etc/containerd/more.toml", &more)]);
        is_refused("", &["BinaryName = \"crun\" and binaryName = \"runc\""]);

        for key in ["Options", "Runtime_Type"] {
            lay_out(&[(CONFIG, &with_runc(&format!("{key} = {{}}")))]);
            is_refused("", &[key, "containerd may take for"]);
        }
    });
}

#[test]
fn a_default_handler_that_cannot_be_guarded_fails_the_install_unless_that_is_accepted() {
    on_node(|_| {
        let old = "[plugins.cri.containerd.default_runtime]\nruntime_type = 'io.containerd.runtime.v1.linux'\n";
        let kata = with_runc(&format!(
            "[{HANDLERS}.kata]\nruntime_type = 'io.containerd.kata.v2'\n[{}]\ndefault_runtime_name = 'kata'",
            HANDLERS.trim_end_matches(".runtimes")
        ));
        let undefined = kata.replace("= 'kata'", "= 'elsewhere'");
        for config in [old, &undefined, &kata] {
            lay_out(&[(CONFIG, config)]);
            is_refused("--force", &["default handler", "cannot be guarded", "--accept-gaps"]);
        }
        assert_contains(
            &in_root("install --accept-gaps"),
            &["(runc)", "Unguarded: the handler kata"],
        );
        in_root("install");
    });
}

#[test]
fn a_config_that_each_boot_writes_anew_is_left_to_nri() {
    on_node(|_| {
        let config = with_runc("");
        for (mark, text, platform) in [
            ("/usr/bin/nodeadm", "", "nodeadm"),
            ("/home/kubernetes/bin/configure-helper.sh", "", "GKE"),
            ("/etc/os-release", "NAME=Bottlerocket\nID=bottlerocket\n", "Bottlerocket"),
            ("/etc/sysconfig/kops-configuration", "", "kOps"),
        ] {
            let files = [(CONFIG, &*config), (mark, text)];
            lay_out(&files);
            is_refused("", &[platform, "at each boot", "--nri"]);
            round_trip("--nri", &files, |report| {
                assert!(file(CONFIG) == config && !report.contains("each boot"), "{report}");
            });
            assert_contains(&in_root("install --accept-gaps"), &["Unguarded: each boot", platform]);
        }
        // kOps can be told to name the shim.
        let told = with_runc(&format!("options.BinaryName = '{SHIM}'"));
        lay_out(&[(CONFIG, &told), ("/etc/sysconfig/kops-configuration", "")]);
        assert!(!in_root("install").contains("each boot"));

        lay_out(&[
            (CONFIG, "version = 2\nimports = ['/run/made.toml']"),
            ("/run/made.toml", &config),
        ]);
        is_refused("", &["/run", "--nri"]);
    });
}

#[test]
fn k0s_gets_a_drop_in_in_its_configs_version_with_its_own_runc_behind_the_shim() {
    on_node(|_| {
        let theirs = with_runc("pod_annotations = ['mesh/*']\noptions.SystemdCgroup = true");
        let newer =
            theirs.replace("version = 2", "version = 3").replace("grpc.v1.cri", "cri.v1.runtime");
        for (version, imports, theirs) in [
            (2, "/run/k0s/containerd-cri.toml", &theirs),
            (3, "/etc/k0s/containerd.d/*.toml", &newer),
        ] {
            let main =
                format!("# k0s_managed=true\nversion = {version}\nimports = ['{imports}']\n");
            lay_out(&[
                (K0S, &main),
                ("/etc/k0s/containerd.d/mesh.toml", theirs),
                (CONFIG, "version = 2"),
            ]);
            sh(&format!("install -D /bin/true {ROOT}/var/lib/k0s/bin/runc"));
            let (before, installed) =
                (snapshot(), try_mountwarden(&format!("install --root {ROOT}")));
            assert_eq!(installed.stderr.contains("k0s 1.36 does not start"), version == 2);
            let ours = file(K0S_DROP_IN);
            assert_contains(
                &ours,
                &[&format!("version = {version}"), SHIM, r#"["mesh/*", "mountwarden/*"]"#],
            );
            assert_eq!(ours.contains("cri.v1.runtime"), version == 3);
            assert_contains(&file("/etc/mountwarden/node.toml"), &["\"/var/lib/k0s/bin/runc\""]);
            assert_eq!([file(K0S), file(CONFIG)], [&*main, "version = 2"]);

            // What k0s then merges from our drop-in must not change it.
            write(format!("{ROOT}/run/k0s/containerd-cri.toml"), &ours);
            assert_contains(&in_root("install --dry-run"), &["No file would change"]);
            sh(&format!("rm -r {ROOT}/run"));
            in_root("uninstall");
            assert_eq!(snapshot(), before);

            write(format!("{ROOT}/etc/k0s/containerd.d/zzz.toml"), theirs);
            is_refused("", &["zzz.toml would override ours"]);
            in_root("install --nri");
        }
        // Without the mark, k0s leaves the file to the admin.
        round_trip("", &[(K0S, &theirs)], |_| assert_contains(&file(K0S), &[SHIM]));
    });
}

/// A throwaway node's `/` and `/var` are the machine's own directories. This gives it new ones.
fn make_room_for_snaps(_: &Node) {
    sh("mount --make-rprivate /; new=/run/node/root
        mkdir $new; mount -t tmpfs -o mode=755 root $new; mount --make-unbindable $new; mkdir $new/{var,old}
        for path in /* /var/*; do
          case $path in /var | /snap | /var/snap) continue; esac
          if [ -L $path ]; then cp -P $path $new$path; elif [ -d $path ]; then mount --mkdir --rbind $path $new$path; fi
        done
        pivot_root $new $new/old; umount --lazy /old; mount --make-rshared /");
}

#[test]
fn microk8s_is_guarded_through_its_template_also_after_a_refresh() {
    on_node(|node| {
        let template = Containerd::plain_config(node)
            + &format!(
                "[{}]\ndefault_runtime_name = '${{RUNTIME}}'\n",
                HANDLERS.trim_end_matches(".runtimes")
            )
            + &format!("[{HANDLERS}.runc]\nruntime_type = '${{RUNTIME_TYPE}}'\n");
        make_room_for_snaps(node);
        sh("mkdir -p /var/snap/microk8s/{1/args,common/run}; ln -s 1 /var/snap/microk8s/current
            install -D $(command -v runc) /snap/microk8s/1/bin/runc; ln -s 1 /snap/microk8s/current");
        write(format!("{MICROK8S}/containerd-template.toml"), &template);
        // As the snap's wrapper does at each start. The tests' client knows only the usual socket.
        write(
            "/run/node/microk8s",
            r#"args=$(realpath /var/snap/microk8s/current/args)
               sed 's/${RUNTIME}/runc/; s/${RUNTIME_TYPE}/io.containerd.runc.v2/' $args/containerd-template.toml >$args/containerd.toml
               exec containerd --config $args/containerd.toml --address /var/snap/microk8s/common/run/containerd.sock"#,
        );
        sh(
            "mkdir /run/containerd; ln -s /var/snap/microk8s/common/run/containerd.sock /run/containerd/",
        );
        let engine = start_containerd_by("sh /run/node/microk8s");
        node.set_policy("[defaults]\nmode = 'enforce'\n");
        assert_contains(
            &install(""),
            &["containerd-template.toml", "The shim guards containerd (runc)"],
        );
        assert_contains(
            &read("/etc/mountwarden/node.toml"),
            &["\"/snap/microk8s/current/bin/runc\""],
        );

        sh(
            "for dir in /snap /var/snap; do cd $dir/microk8s; cp -a 1 2; ln -sfn 2 current; rm -r 1; done",
        );
        restart_containerd();
        engine.admits(pod("web"), &Container::default()).unwrap();
        assert_contains(
            &engine.admits(pod("router"), &with_net_admin()).unwrap_err(),
            &["refused"],
        );
        mountwarden("doctor");
        mountwarden("uninstall");
        assert_eq!(read(format!("{MICROK8S}/containerd-template.toml")), template);

        write("/snap/microk8s/current/meta/snap.yaml", "name: microk8s\nconfinement: strict\n");
        assert_contains(&try_mountwarden("install").stderr, &["strict snap"]);
    });
}

#[test]
fn cri_os_built_in_handler_keeps_the_annotations_of_its_release() {
    on_node(|_| {
        for (release, name) in
            [("1.34.11", "io.kubernetes.cri-o.Devices"), ("1.35.0", "devices.crio.io")]
        {
            // Only its version is asked.
            write("/usr/bin/crio", format!("#!/bin/sh\necho crio version {release}\n"));
            sh("chmod +x /usr/bin/crio");
            mountwarden("install --engine cri-o");
            let allowed =
                format!("allowed_annotations = [\"io.containers.trace-syscall\", \"{name}\"]");
            assert_contains(&read("/etc/crio/crio.conf.d/zz-mountwarden.conf"), &[&allowed]);
        }
    });
}
