//! A union whose volume has a second writer.

use mountwarden_integration::*;

const WRITER: &str = "exec 3>>/var/app/held.log; n=0
    until [ -e /tmp/stop ]; do
      n=$((n + 1)); echo $n >>/var/app/nginx/access.log; echo $n >&3; usleep 500
    done; echo $n >/tmp/count.new; mv /tmp/count.new /tmp/count; exec sleep 600";

/// On /var/log, `auto` would copy from the start.
const UNION: &str = "[[union]]\npath = '/var/app'";

fn container() -> Container {
    let layer = "mkdir -p var/app/nginx; cd var/app; touch nginx/{access,error}.log; echo from the image >build.log";
    Container { image: Image::default().with_layer(layer), ..Container::default() }
}

fn numbers(text: &str) -> Vec<u32> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_sidecar_that_starts_later_rotates_the_log_and_no_line_is_lost() {
    on_node(|node| {
        node.set_policy(UNION);
        let (engine, journal) = (Containerd::start(node), Journal::start(node));
        for (way, sub_path) in Way::EACH.into_iter().zip(["", "app", "app", ""]) {
            let pod = engine.pod(Pod::via(way));
            let volume = pod.empty_dir("logs");
            let source =
                if sub_path.is_empty() { volume.clone() } else { pod.sub_path(&volume, sub_path) };
            let app = pod.start(&container().running(WRITER).with(mount(&source, "/var/app")));
            app.sh(
                "rm /var/app/nginx/error.log; until [ -s /var/app/held.log ]; do usleep 1000; done",
            );
            assert_eq!(app.file_system_at("/var/app"), "overlay");

            let sidecar = pod.start(&container().named("rotate").with(mount(&volume, "/logs")));
            assert_eq!(app.file_system_at("/var/app"), "tmpfs");
            sidecar.sh(&format!(
                "cd /logs/{sub_path}/nginx; for n in 1 2 3; do mv access.log access.log.$n; until [ -s access.log ]; do usleep 1000; done; done"
            ));
            let count =
                app.sh("touch /tmp/stop; until cat /tmp/count; do usleep 1000; done 2>/dev/null");
            let expected: Vec<u32> = (1..=count.parse().unwrap()).collect();
            assert_eq!(
                numbers(&sh(&format!("cd {source}/nginx; cat access.log.[123] access.log"))),
                expected
            );
            assert_eq!(numbers(&read(format!("{source}/held.log"))), expected);

            app.sh("mv /var/app/build.log /var/app/renamed.log");
            assert_eq!(sidecar.sh(&format!("cat /logs/{sub_path}/renamed.log")), "from the image");
            assert_eq!(
                sh(&format!("find {volume} -name error.log")),
                "",
                "a whiteout is left, or the file is back"
            );
            pod.delete();
        }
        assert_eq!(
            journal
                .messages("")
                .iter()
                .filter(|message| message.contains("is now the plain volume"))
                .count(),
            4
        );
    });
}

#[test]
fn the_volume_is_seeded_where_a_writer_came_first_and_overlaid_beside_readers_and_neighbours() {
    on_node(|node| {
        node.set_policy(UNION);
        let engine = Containerd::start(node);
        for way in Way::EACH {
            let pod = engine.pod(Pod::via(way));
            let (shared, split) = (pod.empty_dir("shared"), pod.empty_dir("split"));
            let _writer = pod.start(&container().named("writer").with(mount(&shared, "/logs")));
            let seeded = pod.start(&container().with(mount(&shared, "/var/app")));
            assert_eq!(
                (seeded.file_system_at("/var/app"), seeded.sh("ls /var/app")),
                ("tmpfs".into(), "build.log\nnginx".into())
            );

            let [one, two] = ["one", "two"].map(|name| {
                pod.start(
                    &container().named(name).with(mount(&pod.sub_path(&split, name), "/var/app")),
                )
            });
            let reader =
                pod.start(&container().named("reader").with(mount(&split, "/logs").read_only()));
            one.sh("echo line >>/var/app/nginx/access.log");
            assert_eq!(reader.sh("cat /logs/one/nginx/access.log"), "line");
            assert_eq!(
                [one.file_system_at("/var/app"), two.file_system_at("/var/app")],
                ["overlay", "overlay"]
            );
            pod.delete();
        }
    });
}
