//! `mountwarden/own-paths` beside `chown -R`.

use mountwarden_integration::*;

use crate::measure::{Call, Target, beside, medians, milliseconds};
use crate::unions::in_memory_and_on_disk;

/// Each side is one whole `run`, and `chown` is the node's own.
pub fn run(node: &Node) {
    in_memory_and_on_disk(|| {
        let [mut asking, mut plain] = [(); 2].map(|()| Bundle::new(node, Way::ShimRunc));
        let volume = asking.empty_dir("data");
        (0..100_000).for_each(|number| write(format!("{volume}/{}/{number}", number / 100), ""));
        asking
            .as_user(1001)
            .annotate("mountwarden/own-paths", "/data")
            .bind(mount(&volume, "/data"));
        let turns = format!("{}/mountwarden-owners.json", asking.pod_dir);
        let figures = medians(15, |side| {
            sh(&format!("chown -R 0:0 {volume}; rm -f {turns}; sync -f {volume}"));
            let taken = milliseconds(|| {
                if side == 1 {
                    Call::new(&format!("chown -R 1001:1001 {volume}")).once();
                }
                [&mut asking, &mut plain][side].run("true").unwrap();
            });
            assert_eq!(sh(&format!("find {volume} ! -user 1001")), "");
            taken
        });
        beside(
            "a start that owns 100,000 files, beside chown -R and a start",
            figures,
            "ms",
            Target::AtMost(1.2),
        );
        sh(&format!("rm -r {volume}"));
    });
}
