//! A mount beneath a Bidirectional one leaves nothing on the host.
//!
//! A leak that is left to double can take the machine down. So each case has a small tmpfs of its
//! own, counts the mounts after every start, and stops at the first that leaked. The limit of 64
//! is tested on a recorded mount table, in the node crate.

use mountwarden_integration::*;

fn own_tmpfs(name: &str) -> String {
    let dir = format!("/srv/{name}");
    sh(&format!(
        "mkdir {dir}; mount -t tmpfs -o size=1m {name} {dir}; mkdir -p {dir}/outer/sub {dir}/other"
    ));
    dir
}

fn nested(outer: &str, inner: mountwarden_integration::Mount) -> Container {
    Container { privileged: true, ..Container::default() }
        .with(mount(outer, "/x").bidirectional())
        .with(inner)
}

fn system_pod(way: Way) -> Pod {
    Pod { namespace: "kube-system", privileged: true, ..Pod::via(way) }
}

#[test]
fn the_hosts_mounts_are_as_they_were_once_the_container_has_ended() {
    on_node(|node| {
        let (engine, journal) = (Containerd::start(node), Journal::start(node));
        for way in Way::EACH {
            let dir = own_tmpfs(&format!("{way:?}"));
            let (outer, pod) = (format!("{dir}/outer"), engine.pod(system_pod(way)));
            let from_beside = mount(&format!("{dir}/other"), "/x/sub");
            let from_itself = mount(&format!("{outer}/sub"), "/x/sub").bidirectional();
            for inner in [from_beside, from_itself] {
                let app = pod.start(&nested(&outer, inner));
                assert_eq!(node.mounts_below(&dir), [dir.clone(), format!("{outer}/sub")]);
                app.remove();
                assert_eq!(node.mounts_below(&dir), [dir.as_str()], "{way:?}");
            }
            pod.delete();
        }
        let warnings = journal.messages("MOUNTWARDEN_RULE=mount-leak PRIORITY=4");
        assert_eq!(warnings.len(), 8);
        assert_contains(&warnings[0], &["\"/x/sub\" is beneath the Bidirectional \"/x\""]);
    });
}

#[test]
fn a_live_volume_and_a_mount_made_on_purpose_are_never_removed() {
    on_node(|node| {
        let engine = Containerd::start(node);
        let dir = own_tmpfs("live");
        let (outer, sub) = (format!("{dir}/outer"), format!("{dir}/outer/sub"));
        sh(&format!(
            "mkdir {sub}/live {sub}/made {outer}/made; mount -t tmpfs -o size=64k live {sub}/live; echo data >{sub}/live/file"
        ));
        let mut expected = node.mounts_below(&dir);

        let pod = engine.pod(system_pod(Way::ShimRunc));
        let app = pod.start(&nested(&outer, mount(&sub, "/x/sub").bidirectional()));
        app.sh("for at in /x/made /x/sub/made; do mount -t tmpfs -o size=64k made $at; echo made >$at/file; done");
        app.remove();

        expected.extend([format!("{outer}/made"), format!("{sub}/made")]);
        expected.sort();
        assert_eq!(node.mounts_below(&dir), expected);
        assert_eq!(
            sh(&format!("cat {sub}/live/file {sub}/made/file {outer}/made/file")),
            "data\nmade\nmade"
        );
    });
}

#[test]
fn a_volume_that_the_leak_covers_is_uncovered_whole() {
    on_node(|node| {
        let engine = Containerd::start(node);
        let dir = own_tmpfs("covered");
        let (outer, sub) = (format!("{dir}/outer"), format!("{dir}/outer/sub"));
        sh(&format!("mount -t tmpfs -o size=64k live {sub}; echo data >{sub}/file"));
        let before = sh(&format!("grep {dir} /proc/self/mountinfo"));
        engine.admits(system_pod(Way::ShimRunc), &nested(&outer, mount(&sub, "/x/sub"))).unwrap();
        assert_eq!(sh(&format!("grep {dir} /proc/self/mountinfo")), before);
        assert_eq!(read(format!("{sub}/file")), "data\n");
    });
}

#[test]
fn a_refused_container_leaves_no_leak_either() {
    on_node(|node| {
        let engine = Containerd::start(node);
        for way in Way::EACH {
            let dir = own_tmpfs(&format!("{way:?}"));
            let container =
                nested(&format!("{dir}/outer"), mount(&format!("{dir}/other"), "/x/sub"));
            let error = engine.admits(Pod::via(way), &container).unwrap_err();
            assert_contains(
                &error,
                &[if way.tells_reason() { "[privileged]" } else { "mountwarden-hook" }],
            );
            assert_eq!(node.mounts_below(&dir), [dir.as_str()], "{way:?}");
        }
    });
}

#[test]
fn a_leak_that_a_second_container_covers_goes_when_that_one_ends() {
    on_node(|node| {
        let engine = Containerd::start(node);
        let dir = own_tmpfs("overlap");
        let container = nested(&format!("{dir}/outer"), mount(&format!("{dir}/other"), "/x/sub"));
        let pod = engine.pod(system_pod(Way::ShimRunc));
        let [first, second] = [(); 2].map(|()| pod.start(&container));
        assert!(node.mounts_below(&dir).len() <= 4);
        first.remove();
        second.remove();
        assert_eq!(node.mounts_below(&dir), [dir.as_str()]);
        assert_eq!(node.container_state(), "");
    });
}
