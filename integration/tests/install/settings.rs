//! What `install` finds out about the node. A shell or perl stands in for the kubelet's process.

use mountwarden_integration::containerd::CONFIG;
use mountwarden_integration::shell::Daemon;
use mountwarden_integration::*;

use crate::admin::*;

const SETTINGS: &str = "/etc/mountwarden/node.toml";
const PERL: &str = "/usr/bin/perl";

/// `how` is a command that runs the rest.
fn process_named(name: &str, how: &str, code: &str, options: &str) -> Daemon {
    write("/srv/process.pl", format!("{code}; $| = 1; open F, '>/srv/up/{name}'; sleep 300;"));
    sh(&format!("mkdir -pm 777 /srv/up; rm -f /srv/up/* /srv/{name}; cp {PERL} /srv/{name}"));
    let daemon = Daemon::start(name, &format!("{how} /srv/{name} /srv/process.pl {options}"));
    eventually("it starts", || try_sh(&format!("test -e /srv/up/{name}")).is_ok());
    daemon
}

fn kubelet(options: &str) -> Daemon {
    process_named("kubelet", "", "", options)
}

fn line_of(key: &str) -> String {
    read(SETTINGS).lines().find(|line| line.starts_with(key)).unwrap_or_default().into()
}

fn fits(key: &str) -> bool {
    let fits = mountwarden("metrics").contains(&format!("setting_ok{{setting=\"{key}\"}} 1"));
    let findings = try_mountwarden("doctor --json").stdout;
    let is_named = |line: &str| line.contains("\"check\":\"settings\"") && line.contains(key);
    assert_eq!(findings.lines().any(is_named), !fits, "{findings}");
    fits
}

#[test]
fn the_kubelets_root_is_followed_until_the_admin_sets_it() {
    on_node(|node| {
        containerd_with(node, "");
        let first = kubelet("--root-dir=/srv/first/");
        install("");
        assert_eq!(line_of("kubelet_root"), r#"kubelet_root = "/srv/first""#);
        drop(first);
        mountwarden("install --upgrade");
        assert_eq!(line_of("kubelet_root"), r#"kubelet_root = "/srv/first""#);

        sh("mkdir -p /srv/first/pods/old; ln -s first /srv/link");
        let linked = kubelet("--root-dir /srv/link");
        assert!(fits("kubelet_root"));
        drop(linked);
        let second = kubelet("--root-dir /srv/second");
        assert!(!fits("kubelet_root"));
        mountwarden("install --upgrade");
        assert_eq!(line_of("kubelet_root"), r#"kubelet_root = ["/srv/first", "/srv/second"]"#);
        drop(second);

        sh("rmdir /srv/first/pods/old");
        let usual = kubelet("");
        install("");
        assert_eq!(line_of("kubelet_root"), "");
        drop(usual);

        let _third = kubelet("--root-dir=/srv/third");
        mountwarden("install --upgrade");
        sh(&format!("sed -i s/third/mine/ {SETTINGS}"));
        assert_contains(&install("2>&1"), &["/srv/third", "kubelet_root lacks"]);
        mountwarden("uninstall");
        assert_eq!(read(SETTINGS).trim(), r#"kubelet_root = "/srv/mine""#);
    });
}

#[test]
fn an_embedded_kubelet_is_found_and_one_of_a_user_or_a_container_is_not_believed() {
    on_node(|node| {
        containerd_with(node, "");
        for how in ["setpriv --reuid=65534", "unshare --pid --fork --kill-child"] {
            let _forged = process_named("kubelet", how, "", "--root-dir=/srv/forged");
            install("");
            assert_eq!(line_of("kubelet_root"), "", "{how}");
        }
        sh("mkdir -p /srv/data/pod-resources");
        let listen = "use IO::Socket::UNIX; \
            $s = IO::Socket::UNIX->new(Local => '/srv/data/pod-resources/123', Listen => 1) or die";
        let _k3s = process_named("k3s-server", "", listen, "");
        mountwarden("install --upgrade");
        assert_eq!(line_of("kubelet_root"), r#"kubelet_root = "/srv/data""#);
        mountwarden("uninstall");
        assert_eq!(traces(), "");
    });
}

/// The node shows the files of a kernel with AppArmor. No container can start under them.
fn show_apparmor(state: &str) {
    sh(&format!(
        "mount -t tmpfs none /sys/module; mount -t tmpfs none /sys/kernel/security
         mkdir -p /sys/module/apparmor/parameters /sys/kernel/security/apparmor
         echo {state} >/sys/module/apparmor/parameters/enabled
         echo 'cri-containerd.apparmor.d (enforce)' >/sys/kernel/security/apparmor/profiles
         test -e /sbin/apparmor_parser || touch /usr/sbin/apparmor_parser"
    ));
}

fn set_disable_apparmor(value: bool) {
    sh(&format!("sed -i 's/^disable_apparmor = .*/disable_apparmor = {value}/' {CONFIG}"));
}

#[test]
fn apparmor_is_set_only_while_every_engine_surely_gives_profiles() {
    on_node(|node| {
        let engine = containerd_with(node, "");
        let web = engine.pod(pod("web"));
        let unconfined = web.start(&Container::default());
        let upgrade = || mountwarden("install --upgrade 2>&1");
        show_apparmor("Y");
        assert_contains(&install("2>&1"), &["because containerd has disable_apparmor"]);
        set_disable_apparmor(false);
        assert_contains(&upgrade(), &["because containerd has disable_apparmor"]);
        restart_containerd();
        assert_contains(&upgrade(), &["because no container of containerd has a profile"]);
        assert_eq!(line_of("apparmor"), "");

        unconfined.remove();
        upgrade();
        assert_eq!(line_of("apparmor"), "apparmor = true");
        assert!(fits("apparmor"));
        set_disable_apparmor(true);
        assert!(!fits("apparmor"));
        set_disable_apparmor(false);
        show_apparmor("N");
        assert!(!fits("apparmor"));
        assert_contains(&upgrade(), &["not enabled in the kernel"]);
        assert_eq!(line_of("apparmor"), "");

        show_apparmor("Y");
        upgrade();
        sh(&format!("sed -i 's/^apparmor = true/apparmor = false/' {SETTINGS}"));
        upgrade();
        assert_eq!(line_of("apparmor"), "apparmor = false");
        sh(&format!("sed -i /^apparmor/d {SETTINGS}"));
        upgrade();
        assert_eq!(line_of("apparmor"), "apparmor = true");
        assert_contains(&mountwarden("install --engine podman 2>&1"), &["because podman"]);
        assert_eq!(line_of("apparmor"), "");
    });
}

#[test]
fn selinux_is_set_only_where_the_engine_gives_labels_and_for_podman_never_by_an_upgrade() {
    on_node(|node| {
        let _engine = containerd_with(node, "");
        let upgrade = || mountwarden("install --upgrade 2>&1");
        // The node shows a permissive SELinux, which the engines do not take for one.
        sh("mount --mkdir -t tmpfs none /run/fs; mkdir /run/fs/{cgroup,selinux}
            mount --rbind /sys/fs/cgroup /run/fs/cgroup; mount --rbind /run/fs /sys/fs
            echo 0 >/sys/fs/selinux/enforce");
        assert_contains(&install("2>&1"), &["because containerd lacks enable_selinux"]);
        mountwarden("uninstall");

        mountwarden("install --engine podman");
        assert_eq!(line_of("selinux"), "selinux = true");
        upgrade();
        assert!(fits("selinux"));
        write("/etc/containers/containers.conf", "[containers]\nlabel = false\n");
        assert!(!fits("selinux"));
        assert_contains(&upgrade(), &["because containers.conf has label = false"]);
        write("/etc/containers/containers.conf", "");
        assert_contains(&upgrade(), &["because podman may have stopped containers"]);
        assert_eq!(line_of("selinux"), "");
    });
}

#[test]
fn a_config_in_an_unusual_place_is_recorded_once_it_names_a_base_spec() {
    on_node(|_| {
        let handler =
            format!("version = 2\n[{HANDLERS}.runc]\nruntime_type = 'io.containerd.runc.v2'\n");
        let install = || {
            mountwarden(
                "install --root /srv/image --engine containerd --engine-config /data/c.toml",
            );
            try_sh(&format!("grep containerd_config /srv/image{SETTINGS}")).unwrap_or_default()
        };
        write("/srv/image/data/c.toml", &handler);
        assert_eq!(install(), "");
        write("/srv/image/data/c.toml", handler + "base_runtime_spec = '/data/spec.json'\n");
        assert_contains(&install(), &["\"/data/c.toml\""]);
    });
}
