//! `mountwarden/own-paths`, beside the `chown -R` that it stands for.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mountwarden_integration::bundle::HOST_ID_OF_ROOT;
use mountwarden_integration::node::rounds;
use mountwarden_integration::shell::Outcome;
use mountwarden_integration::*;

const KEY: &str = "mountwarden/own-paths";
const GRANT: &str = "own_volumes = true";

/// A container of uid 1001 that asks for the claim on `/data`, and that claim's path.
fn with_claim(node: &Node, way: Way) -> (Bundle, String) {
    let mut app = Bundle::new(node, way);
    let claim = format!("{}/volumes/kubernetes.io~local-volume/pv", app.pod_dir);
    sh(&format!("mkdir -p {claim}"));
    app.as_user(1001).annotate(KEY, "/data").bind(mount(&claim, "/data"));
    (app, claim)
}

fn owners(dir: &str) -> String {
    sh(&format!("find {dir} -printf '%U:%G\\n' | sort -u | xargs"))
}

fn count_of_users(dir: &str) -> usize {
    sh(&format!("find {dir} -user 1001")).lines().count()
}

/// A whole life, in which each change of an owner takes this long. The calls are logged.
fn run_slowly(app: &Bundle, milliseconds: u32) -> Outcome {
    try_sh(&format!(
        "strace -f --seccomp-bpf -o /run/node/calls -e trace=fchownat,newfstatat \
         -e inject=fchownat:delay_enter={} {} run --bundle {} {}",
        milliseconds * 1000 + 1,
        Way::ShimRunc.program(),
        app.dir,
        app.id
    ))
}

#[test]
fn a_claim_ends_as_after_chown_with_no_link_followed_no_mount_crossed_and_no_setuid_file() {
    on_node(|node| {
        let journal = Journal::start(node);
        write("/srv/secret/file", "");
        let fill = "mkdir -p a/b/c mounted; touch a/b/c/file $'odd\\n\\xff' plain; mkfifo pipe
            install -m 6755 /dev/null a/setuid; install -m 4755 -o 1001 -g 1001 /dev/null a/b/own
            ln -s /srv/secret/file link; ln -s /srv/secret a/dir; ln plain twin; chmod 2700 a .";
        let list = |dir: &str| sh(&format!("cd {dir}; find . -printf '%p %U:%G %m\\n' | sort"));
        sh(&format!("mkdir /srv/model; cd /srv/model; {fill}; chown -R 1001:1001 ."));
        for way in Way::EACH {
            let (mut app, claim) = with_claim(node, way);
            sh(&format!("cd {claim}; {fill}; mount --bind /srv/secret mounted"));
            node.grant("");
            let refusal = app.run("true").unwrap_err();
            assert_eq!(refusal.contains("[own-paths]"), way.tells_reason(), "{refusal}");
            node.grant("mode = 'audit'");
            app.run("! touch /data/new").unwrap();

            node.grant(GRANT);
            app.run("echo >>/data/a/b/c/file").unwrap();
            sh(&format!("umount {claim}/mounted"));
            assert_eq!(list(&claim), list("/srv/model"), "{way:?}");
            assert_eq!(sh(&format!("find {claim} -type f -perm /6000")), "");
            assert_eq!(owners("/srv/secret"), "0:0");
        }
        journal.expect(&["\"/data\", which is", "was given to 1001:1001"]);
        assert_eq!(node.container_state(), "");
    });
}

#[test]
fn only_the_first_non_root_container_gets_it_and_only_once_for_each_sandbox() {
    on_node(|node| {
        node.grant(GRANT);
        let (mut app, claim) = with_claim(node, Way::ShimRunc);
        let mut other = app.sibling(node, Way::ShimRunc);
        other.bind(mount(&claim, "/data")).run("touch /data/by-root").unwrap();
        assert_eq!(owners(&claim), "0:0");
        app.run("true").unwrap();
        other.as_user(1002).run("true").unwrap();
        assert_eq!(owners(&claim), "1001:1001");

        sh(&format!("chown -R 7:7 {claim}"));
        app.run("true").unwrap();
        assert_eq!(owners(&claim), "7:7");
        for bundle in [&mut other, &mut app] {
            bundle.annotate("io.kubernetes.cri.sandbox-id", "after-a-reboot").run("true").unwrap();
        }
        assert_eq!(owners(&claim), "1001:1001");
        other.annotate(KEY, "app:/data, sidecar : /data/").run("true").unwrap();
        assert_eq!(owners(&claim), "1002:1002");
    });
}

#[test]
fn a_volume_whose_top_is_the_users_is_not_entered() {
    on_node(|node| {
        node.grant(GRANT);
        let (mut app, claim) = with_claim(node, Way::ShimRunc);
        sh(&format!("touch {claim}/roots; chown 1001:2000 {claim}"));
        app.save("true");
        run_slowly(&app, 0).unwrap();
        assert_eq!(owners(&claim), "0:0 1001:2000");
        assert!(!read("/run/node/calls").contains("\"roots\""));
    });
}

#[test]
fn a_user_namespace_gets_its_mapped_ids() {
    on_node(|node| {
        node.grant(GRANT);
        for way in Way::SHIMS {
            let (mut app, claim) = with_claim(node, way);
            sh(&format!("install -m 600 /dev/null {claim}/file"));
            let seen = app.in_user_namespace().run("echo >>/data/file; stat -c %u:%g /data/file");
            assert_eq!(seen.unwrap(), "1001:1001");
            assert_eq!(owners(&claim), format!("{0}:{0}", HOST_ID_OF_ROOT + 1001));
        }
    });
}

#[test]
fn an_empty_dir_needs_no_grant_and_over_a_union_takes_the_images_mode() {
    on_node(|node| {
        for strategy in ["auto", "overlay", "off"] {
            let mut app = Bundle::new(node, Way::ShimRunc);
            sh(&format!("cd {}; mkdir -m 700 db; echo row >db/table", app.rootfs()));
            let volume = app.empty_dir("db");
            app.as_user(1001).bind(mount(&volume, "/db")).annotate(KEY, "/db");
            app.annotate("mountwarden/union-paths", "/db").annotate("mountwarden/union", strategy);
            let seen = app.run("echo new >>/db/table; stat -c '%u:%g %a' /db; cat /db/table");
            let wanted = if strategy == "off" { "777\nnew" } else { "700\nrow\nnew" };
            assert_eq!(seen.unwrap(), format!("1001:1001 {wanted}"), "{strategy}");
        }
    });
}

#[test]
fn a_host_path_also_needs_make_writable_and_then_keeps_its_mode() {
    on_node(|node| {
        sh("install -d -m 700 /srv/app; touch /srv/app/file");
        let mut app = Bundle::new(node, Way::ShimRunc);
        app.as_user(1001).annotate(KEY, "/data").bind(mount("/srv/app", "/data"));
        node.grant(&format!("{GRANT}\nhost_paths = {{ path = '/srv/app', write = true }}"));
        assert_contains(&app.run("true").unwrap_err(), &["[own-paths]", "make_writable"]);
        assert_eq!(owners("/srv/app"), "0:0");
        node.grant(&format!("{GRANT}\nhost_paths = {{ path = '/srv/app', make_writable = true }}"));
        assert_eq!(app.run("echo >>/data/file; stat -c %a /data").unwrap(), "700");
        assert_eq!(owners("/srv/app"), "1001:1001");
    });
}

#[test]
fn a_volume_that_refuses_or_ignores_root_or_is_too_deep_gives_its_cause() {
    on_node(|node| {
        node.grant(GRANT);
        write("/srv/export/dir/file", "");
        for (prepare, cause) in [
            (
                "bindfs --chown-deny /srv/export .",
                "./dir/file\\\": its server or file system refuses",
            ),
            ("bindfs --chown-ignore /srv/export .", "ignores a change of owner"),
            ("mkdir -p $(printf 'a/%.0s' {0..256})", "limit of 256 nested directories"),
        ] {
            let (mut app, claim) = with_claim(node, Way::ShimRunc);
            sh(&format!("cd {claim}; {prepare}"));
            assert_contains(&app.run("true").unwrap_err(), &["cannot give", "/data", cause]);
        }
    });
}

#[test]
fn a_walk_that_is_killed_holds_up_no_other_pod_and_goes_on_where_it_was() {
    on_node(|node| {
        node.grant(GRANT);
        let (mut app, claim) = with_claim(node, Way::ShimRunc);
        sh(&format!("cd {claim}; mkdir {{1..3}}; touch {{1..3}}/f{{1..200}}"));
        app.save("true");
        std::thread::scope(|scope| {
            let first = scope.spawn(|| run_slowly(&app, 25));
            eventually("it is in its second directory", || count_of_users(&claim) > 300);
            let hook = sh("pgrep --oldest --full '^mountwarden-hook create-runtime'");
            // Its child goes on, and it keeps its pod locked.
            sh(&format!("kill -STOP {hook} $(pgrep --parent {hook})"));
            let (mut other, theirs) = with_claim(node, Way::ShimRunc);
            other.run("touch /data/file").unwrap();
            assert_eq!(owners(&theirs), "1001:1001");
            sh(&format!("kill -KILL {hook}"));
            first.join().unwrap().unwrap_err();
        });
        let left = 604 - count_of_users(&claim);
        assert!(left > 0 && sh(&format!("stat -c %u {claim}")) == "0");
        run_slowly(&app, 0).unwrap();
        assert_eq!(owners(&claim), "1001:1001");
        let calls = read("/run/node/calls").matches(", \"f").count();
        assert!(calls < left + 100, "{calls} calls for {left} files");
    });
}

#[test]
fn a_walk_that_runs_out_of_time_says_so_and_another_pod_changes_only_the_rest() {
    on_node(|node| {
        node.grant(GRANT);
        let (mut app, claim) = with_claim(node, Way::ShimRunc);
        sh(&format!("touch {claim}/f{{1..100}}"));
        app.save("true");
        assert_contains(&run_slowly(&app, 500).unwrap_err(), &["goes on at its next start"]);
        let left = 100 - count_of_users(&claim);

        let (mut next, same) = with_claim(node, Way::ShimRunc);
        sh(&format!("mount --bind {claim} {same}"));
        next.save("true");
        run_slowly(&next, 0).unwrap();
        assert_eq!(owners(&claim), "1001:1001");
        assert_eq!(sh("grep -c 'fchownat(.*, \"f[0-9]' /run/node/calls"), left.to_string());
    });
}

#[test]
fn directories_that_are_swapped_for_links_meanwhile_lead_nowhere_on_the_host() {
    on_node(|node| {
        node.grant(GRANT);
        let (mut app, claim) = with_claim(node, Way::ShimRunc);
        sh(&format!(
            "mkdir /srv/secret; cd {claim}; mkdir d{{0..19}}; touch {{/srv/secret,d{{0..19}}}}/{{1..20}}
             for n in {{0..19}}; do ln -s /srv/secret l$n; done"
        ));
        let is_done = AtomicBool::new(false);
        let outcomes = std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in (0..20).cycle().take_while(|_| !is_done.load(Relaxed)) {
                    use rustix::fs::{CWD, RenameFlags, renameat_with};
                    let [dir, link] = ["d", "l"].map(|kind| format!("{claim}/{kind}{number}"));
                    renameat_with(CWD, dir, CWD, link, RenameFlags::EXCHANGE).unwrap();
                }
            });
            let outcomes = Vec::from_iter((0..rounds(20, 2000)).map(|round| {
                let sandbox = round.to_string();
                app.as_user(2000 + round as u32).annotate("io.kubernetes.cri.sandbox-id", &sandbox);
                app.run("test -O /data")
            }));
            is_done.store(true, Relaxed);
            outcomes
        });
        assert_eq!(outcomes.iter().find(|outcome| outcome.is_err()), None);
        assert_eq!(owners("/srv/secret"), "0:0");
    });
}
