//! What a union copies for a non-root user, and the limit on all of a pod's copies.

use mountwarden_integration::bundle::HOST_ID_OF_ROOT;
use mountwarden_integration::*;

const PATHS: &str = "mountwarden/union-paths";

/// Root's, but for a few near the top.
fn add_large_tree(app: &Bundle) {
    sh(&format!(
        "mkdir -p {0}/app/lib/{{1..10}}; cd {0}/app; touch lib/{{1..10}}/{{1..200}}
         install -d -o 7 -g 7 -m 700 db; install -o 7 -m 400 /dev/null db/theirs
         install -d -o 1001 -m 700 tmp tmp/a tmp/a/b; install -o 1001 -m 600 /dev/null tmp/a/b/own",
        app.rootfs()
    ));
}

const WRITE_ALL: &str =
    "cd /app; for file in lib/*/* db/theirs tmp/a/b/own; do echo line >>$file; done
                         chmod 700 lib/10; rm -r lib/9; find . -not -user 1001";

fn with_union(mut app: Bundle) -> (Bundle, String) {
    let volume = app.empty_dir("app");
    app.as_user(1001).annotate(PATHS, "/app").bind(mount(&volume, "/app"));
    app.annotate("mountwarden/union", "overlay");
    (app, volume)
}

fn copies_of(app: &Bundle) -> usize {
    sh(&format!("find {}/.mountwarden-* -type f | wc -l", app.pod_dir)).parse().unwrap()
}

/// A container's root is an overlay, which an older kernel may not id-map.
fn kernel_surely_maps() -> bool {
    try_sh("{ echo 7.3; uname -r; } | sort --version-sort --check").is_ok()
}

#[test]
fn a_non_root_user_writes_all_of_a_large_tree_and_only_other_owners_files_are_copied() {
    on_node(|node| {
        for way in Way::EACH {
            let (mut app, volume) = with_union(Bundle::new(node, way));
            add_large_tree(&app);
            app.start("sleep 600").unwrap();
            assert_eq!(app.file_system_at("/app"), "overlay");
            let copies = copies_of(&app);
            assert!(copies == 2 || copies == 2001 && !kernel_surely_maps(), "{way:?}: {copies}");
            assert_eq!(sh(&format!("ls -A {volume}")), "");

            assert_eq!(app.sh(WRITE_ALL), ".");
            assert_eq!(sh(&format!("cd {volume}; stat -c %u lib/1/7; cat lib/1/7")), "1001\nline");
            assert_eq!(sh(&format!("stat -c %u:%s {}/app/lib/1/7", app.rootfs())), "0:0");
            app.delete();
            assert_eq!(node.container_state(), "");
        }
    });
}

#[test]
fn a_pod_without_the_annotation_can_write_every_stray_file_of_a_large_tree() {
    on_node(|node| {
        node.set_policy("[[union]]\npath = '/app'\nstrategy = 'overlay'");
        let mut app = Bundle::new(node, Way::ShimRunc);
        let volume = app.empty_dir("app");
        sh(&format!(
            "mkdir -p {0}/app/{{1..5}}/a/b; cd {0}/app; touch {{1..5}}/{{1..200}}
             chown -R 1001 .; touch {{1..5}}/a/b/stray",
            app.rootfs()
        ));
        app.as_user(1001).bind(mount(&volume, "/app")).start("sleep 600").unwrap();
        assert_eq!(app.file_system_at("/app"), "overlay");
        app.sh("for file in /app/*/a/b/stray; do echo line >>$file; done");
    });
}

#[test]
fn where_the_image_cannot_be_id_mapped_its_files_are_copied() {
    on_node(|node| {
        let (mut app, _) = with_union(Bundle::new(node, Way::ShimRunc));
        sh(&format!(
            "cd {}; mkdir plain; mount -t ramfs ramfs plain; cp -a rootfs/. plain; mount --bind plain rootfs",
            app.dir
        ));
        add_large_tree(&app);
        app.start("sleep 600").unwrap();
        assert_eq!(copies_of(&app), 2001);
        assert_eq!(app.sh(WRITE_ALL), ".");
    });
}

#[test]
fn a_large_tree_passes_to_the_user_of_a_user_namespace_and_to_the_fs_group() {
    on_node(|node| {
        let (mut app, volume) = with_union(Bundle::new(node, Way::ShimRunc));
        let (root, group) = (HOST_ID_OF_ROOT, HOST_ID_OF_ROOT + 2000);
        sh(&format!(
            "mkdir {0}/app; touch {0}/app/{{1..400}}; chown -R {root}:{root} {0}/app
             chown {root}:{group} {volume}; chmod g+s {volume}",
            app.rootfs()
        ));
        let owners = "cd /app; for file in *; do echo line >>$file; done; stat -c %u:%g * | uniq";
        assert_eq!(app.in_user_namespace().run(owners).unwrap(), "1001:2000");
    });
}

#[test]
fn one_limit_holds_for_all_of_a_pods_copies_and_a_restart_does_not_use_it_up() {
    on_node(|node| {
        write("/etc/mountwarden/node.toml", "seed_max_size = '1MiB'");
        let seeded = |mut app: Bundle, paths: &[&str]| {
            for path in paths {
                write(format!("{}/{path}/big", app.rootfs()), vec![b'x'; 400 << 10]);
                let volume = app.empty_dir(path);
                app.bind(mount(&volume, &format!("/{path}")));
            }
            app.annotate(PATHS, "*").annotate("mountwarden/union", "seed");
            app
        };
        let mut app = seeded(Bundle::new(node, Way::ShimRunc), &["a", "b"]);
        for _ in 0..3 {
            app.run("rm /a/big /b/big").unwrap();
        }
        let mut sidecar = seeded(app.sibling(node, Way::ShimRunc), &["c"]);
        assert_contains(&sidecar.run("true").unwrap_err(), &["/c", "1048576", "seed_max_size"]);
        assert_eq!(sh(&format!("ls -A {}", app.empty_dir("c"))), "");

        let mut greedy = seeded(Bundle::new(node, Way::ShimRunc), &["a", "b", "c"]);
        assert_contains(&greedy.run("true").unwrap_err(), &["/c", "seed_max_size"]);
        seeded(Bundle::new(node, Way::ShimRunc), &["c"]).run("test -s /c/big").unwrap();
    });
}

#[test]
fn a_layer_of_copies_counts_against_the_pods_limit_while_its_container_runs() {
    on_node(|node| {
        write("/etc/mountwarden/node.toml", "seed_max_size = '512KiB'");
        let layered = |mut app: Bundle, name: &str| {
            write(format!("{}/app/big", app.rootfs()), vec![b'x'; 400 << 10]);
            let volume = app.empty_dir(name);
            app.as_user(1001).annotate(PATHS, "/app").bind(mount(&volume, "/app"));
            app.annotate("mountwarden/union", "overlay");
            app
        };
        let mut app = layered(Bundle::new(node, Way::ShimRunc), "a");
        let mut sidecar = layered(app.sibling(node, Way::ShimRunc), "b");
        app.start("sleep 600").unwrap();
        assert_eq!(sidecar.run("stat -c %u /app/big").unwrap(), "0");
        app.delete();
        assert_eq!(sidecar.run("stat -c %u /app/big").unwrap(), "1001");
    });
}
