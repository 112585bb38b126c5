//! The node's own FUSE mounts heal in the pods that use them, by a host path or a local volume.

use mountwarden_integration::node::agent_answers;
use mountwarden_integration::*;

const STORAGE: &str = "/srv/storage";
const REMOTE: &str = "/srv/mnt/remote";

fn mount_remote() -> Driver {
    write(format!("{STORAGE}/file"), "whole");
    write(format!("{STORAGE}/sub/file"), "part");
    sh(&format!("mkdir -p {REMOTE} {STORAGE}/inner"));
    Driver::mount(STORAGE, REMOTE)
}

/// A kubelet binds the volume's path into the pod's directory, once for the pod's life.
fn local_volume(pod_dir: &str, path: &str) -> String {
    let volume = format!("{pod_dir}/volumes/kubernetes.io~local-volume/pv");
    sh(&format!("mkdir -p {volume}; mount --bind {path} {volume}"));
    volume
}

fn heals(app: &impl Shell, files: &str, content: &str) {
    let shows = || app.try_sh(&format!("cat {files}")).is_ok_and(|it| it == content);
    eventually(&format!("{files} can be read"), shows);
}

#[test]
fn a_host_path_on_a_fuse_mount_or_above_one_heals_with_its_flags_and_inner_mounts() {
    on_node(|node| {
        let (engine, journal, _agent) =
            (Containerd::start(node), Journal::start(node), node.start_agent());
        node.grant("host_paths = [{ path = '/srv/mnt', write = true }]");
        let mut daemon = mount_remote();
        for way in [Way::ShimRunc, Way::HookCrun] {
            let pod = engine.pod(Pod::via(way));
            let scratch = pod.empty_dir("scratch");
            write(format!("{scratch}/file"), "inner");
            let container = Container::default()
                .with(mount(REMOTE, "/data"))
                .with(mount(&scratch, "/data/inner"))
                .with(mount(&format!("{REMOTE}/sub"), "/frozen").read_only())
                .with(mount(&format!("{REMOTE}/sub/file"), "/single"))
                .with(mount("/srv/mnt", "/above"))
                .with(mount("/srv/mnt", "/seen").read_only());
            let app = pod.start(&container);
            let files = "/data/file /data/inner/file /frozen/file /seen/remote/file /single \
                         /above/remote/file";
            for _ in 0..2 {
                daemon.crash_and_unmount();
                assert_contains(&app.try_sh("cat /data/file").unwrap_err(), &["not connected"]);
                daemon = mount_remote();
                heals(&app, files, "wholeinnerpartwholepartwhole");
            }
            app.sh("touch /data/new");
            for script in ["touch /frozen/new", "touch /seen/remote/new"] {
                assert_contains(&app.try_sh(script).unwrap_err(), &["Read-only"]);
            }
            let paths = ["/data", "/data/inner", "/frozen", "/single", "/above/remote"];
            assert_eq!(paths.map(|path| app.mounts_at(path).len()), [1; 5]);
            assert_eq!(node.mounts_below("/srv/mnt"), [REMOTE]);
            pod.delete();
        }
        journal.expect(&["healed the FUSE mount at \"/above/remote\"", "tenant/web"]);
    });
}

#[test]
fn a_local_volume_and_its_next_start_heal_from_its_daemons_mount_and_show_no_more_than_before() {
    on_node(|node| {
        let (engine, agent) = (Containerd::start(node), node.start_agent());
        let daemon = mount_remote();
        write(format!("{STORAGE}/sub/deep/file"), "deep");
        let pod = engine.pod(Pod::via(Way::ShimRunc));
        let volume = local_volume(&pod.dir, &format!("{REMOTE}/sub"));
        let container = Container::default()
            .with(mount(&volume, "/data"))
            .with(mount(&pod.sub_path(&volume, "deep"), "/deep"));
        let app = pod.start(&container);

        drop(agent);
        daemon.crash_and_unmount();
        let _daemon = mount_remote();
        sh(&format!("mkdir {STORAGE}/sub/other; mount -t tmpfs other {REMOTE}/sub/other"));
        write(format!("{REMOTE}/sub/other/secret"), "");
        let _agent = node.start_agent();
        heals(&app, "/data/file /deep/file", "partdeep");
        assert_eq!(app.sh("ls /data/other"), "");

        app.remove();
        let is_live = |mount: &Mount| std::fs::read(format!("{}/file", mount.source)).is_ok();
        eventually("the kubelet's binds are live", || container.mounts.iter().all(is_live));
        assert_eq!(
            pod.start(&container).sh("cat /data/file /deep/file; ls /data/other"),
            "partdeep"
        );
        pod.delete();
    });
}

#[test]
fn only_a_dead_mount_is_swapped_only_for_a_fuse_mount_and_never_through_a_symlink() {
    on_node(|node| {
        let (journal, agent) = (Journal::start(node), node.start_agent());
        node.grant("host_paths = [{ path = '/srv/mnt', write = true }]");
        let daemon = mount_remote();
        let mut app = Bundle::new(node, Way::ShimRunc);
        // Its healing shows that the agent has dealt with the mounts before it.
        let last = app.csi_path("last");
        let mut driver = Some(Driver::mount(STORAGE, &last));
        app.bind(mount(REMOTE, "/data"))
            .bind(mount(&format!("{REMOTE}/sub"), "/part"))
            .bind(mount(&last, "/z"));
        app.start("sleep 600").unwrap();
        let mut agent_has_looked = || {
            driver.take().unwrap().crash_and_unmount();
            driver = Some(Driver::mount(STORAGE, &last));
            heals(&app, "/z/file", "whole");
        };

        write("/srv/other/file", "other");
        write("/srv/host/file", "the host's");
        sh("ln -s /srv/host /srv/other/sub");
        let other = Driver::mount("/srv/other", REMOTE);
        agent_has_looked();
        assert_eq!(app.sh("cat /data/file"), "whole");

        other.crash_and_unmount();
        daemon.crash();
        drop(agent);
        let _agent = node.start_agent();
        journal.expect(&["the FUSE mount at \"/srv/mnt/remote\" is dead", "tenant/web"]);

        sh(&format!("umount --lazy {REMOTE}; mount --bind /srv/host {REMOTE}"));
        agent_has_looked();
        assert_contains(&app.try_sh("cat /data/file").unwrap_err(), &["not connected"]);

        sh(&format!("umount --lazy {REMOTE}"));
        let _other = Driver::mount("/srv/other", REMOTE);
        heals(&app, "/data/file", "other");
        journal.expect(&["cannot heal \"/part\""]);
        assert!(app.try_sh("cat /part/file").is_err() && agent_answers());
    });
}
