//! What FUSE programs expect of their surroundings, which a privileged container gives them.

use mountwarden_integration::*;
use serde_json::json;

use crate::fuse::bundle_with_fuse;

#[test]
fn a_daemon_sees_the_ids_and_pids_of_its_container() {
    on_node(|node| {
        let _agent = node.start_agent();
        let script = "mkdir /data/store /data/mnt
            bindfs -d --no-allow-other /data/store /data/mnt 2>/data/log &
            until grep -q ' fuse ' /proc/mounts; do usleep 10000; done
            echo 1 >/data/mnt/file; echo 2 >>/data/mnt/file
            stat -c %u:%g /data/mnt/file; cat /data/store/file
            sed -n 's/.*opcode: CREATE.*pid: //p' /data/log; grep -o 'user_id=[0-9]*' /proc/mounts";
        for (way, is_mapped) in
            [(Way::ShimRunc, true), (Way::HookCrun, true), (Way::ShimCrun, false)]
        {
            let mut app = bundle_with_fuse(node, way);
            if is_mapped {
                app.in_user_namespace();
            }
            assert_eq!(app.run(script).unwrap(), "1001:1001\n1\n2\n1\nuser_id=1001", "{way:?}");
        }
    });
}

#[test]
fn the_annotation_leaves_a_builds_mounts_in_its_own_user_namespace_alone() {
    on_node(|node| {
        let script = "grep Seccomp: /proc/self/status; export PATH=/usr/local/bin:$PATH
            unshare -Urm sh -ec 'mount -t tmpfs none /mnt; umount /mnt; ! grep /mnt /proc/mounts'";
        for way in Way::SHIMS {
            assert_eq!(bundle_with_fuse(node, way).run(script).unwrap(), "Seccomp:\t0");
        }
    });
}

#[test]
fn the_shim_mends_a_profile_that_gives_mount_another_error_and_the_hook_alone_says_how() {
    on_node(|node| {
        let (_agent, journal) = (node.start_agent(), Journal::start(node));
        let script =
            "squashfuse /srv/files.squashfs /data; cat /data/greeting; ! chmod 755 /dev/shm 2>&1";
        let run = |way| {
            let mut app = bundle_with_fuse(node, way);
            let names = ["mount", "chmod", "fchmodat"];
            let rule = json!({"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": 13});
            app.spec["linux"]["seccomp"] =
                json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]});
            app.run(script)
        };
        for way in Way::SHIMS {
            assert_contains(&run(way).unwrap(), &["served over FUSE", "Permission denied"]);
        }
        assert_eq!(journal.messages("MOUNTWARDEN_RULE=fuse"), [""; 0]);
        assert_contains(&run(Way::HookRunc).unwrap_err(), &["Permission denied"]);
        journal.expect(&["does not answer mount with EPERM", "AppArmor and seccomp"]);
    });
}

#[test]
fn root_with_sys_admin_is_told_why_its_own_mount_fails() {
    on_node(|node| {
        let (_agent, journal) = (node.start_agent(), Journal::start(node));
        let mut app = bundle_with_fuse(node, Way::ShimRunc);
        node.grant("fuse = true\ncapabilities = ['SYS_ADMIN']");
        app.as_user(0).add_capability("CAP_SYS_ADMIN");
        for set in ["effective", "permitted"] {
            app.spec["process"]["capabilities"][set] = json!(["CAP_SYS_ADMIN"]);
        }
        let script = "stat -c %a /usr/bin/fusermount >&2; squashfuse /srv/files.squashfs /data";
        assert_contains(
            &format!("\n{}", app.run(script).unwrap_err()),
            &["\n755", "Invalid argument"],
        );
        journal.expect(&["with SYS_ADMIN", "Invalid argument"]);
    });
}

#[test]
fn programs_find_the_fusermount_and_the_mount_point_that_they_look_for() {
    on_node(|node| {
        let (_agent, journal) = (node.start_agent(), Journal::start(node));
        for is_mapped in [false, true] {
            let mut app = bundle_with_fuse(node, Way::ShimRunc);
            app.spec["process"]["noNewPrivileges"] = json!(false);
            if is_mapped {
                app.in_user_namespace();
            }
            app.start("sleep 600").unwrap();
            // An AppImage wants it setuid root. It must gain nothing by that.
            assert_eq!(app.sh("stat -c '%a %u' /usr/bin/fusermount3"), "4755 0");
            assert_contains(
                &app.sh("squashfuse /srv/files.squashfs /data; mount"),
                &["user_id=1001"],
            );
            // blobfuse2 sizes its writes by the second number, for a libfuse that may be 3.3.
            assert_contains(&app.sh("fusermount3 --version"), &["fusermount3 version: 3.4."]);
            // borg asks whether it may write, which the shell's own test does not.
            app.sh("fusermount -u /data; ! grep ' /data tmpfs ro' /proc/mounts");
            // SeaweedFS unmounts first, in case.
            app.sh("! fusermount -u /data; ! fusermount -uz /dev/shm; ! fusermount -u /etc");
            app.delete();
        }
        assert_eq!(journal.messages("MOUNTWARDEN_VERDICT=deny"), [""; 0]);
    });
}

#[test]
fn a_pre_stop_hooks_umount_removes_a_fuse_mount_and_leaves_the_rest_to_the_images() {
    on_node(|node| {
        let _agent = node.start_agent();
        for user in [0, 1001] {
            let mut app = bundle_with_fuse(node, Way::ShimRunc);
            app.spec["process"]["env"] = json!(["PATH=/usr/local/bin:/usr/bin:/bin"]);
            app.as_user(user).start("sleep 600").unwrap();
            let umount =
                |args: &[&str]| app.runtime(&[&["exec", &app.id, "umount"], args].concat());
            for args in [&["/data/mnt/"][..], &["-f", "/data/mnt"]] {
                app.sh("mkdir -p /data/mnt; squashfuse /srv/files.squashfs /data/mnt");
                umount(args).unwrap();
                assert_eq!(app.mounts_at("/data/mnt").len(), 0);
            }
            assert_contains(&umount(&["/data"]).unwrap_err(), &["can't unmount /data"]);
            app.delete();
        }
        let mut own = bundle_with_fuse(node, Way::ShimRunc);
        sh(&format!("install -D /dev/stdin {}/usr/local/bin/umount <<<'echo own'", own.rootfs()));
        assert_eq!(own.run("sh /usr/local/bin/umount").unwrap(), "own");
    });
}

/// SeaweedFS as an S3 store on a pod's loopback, with a bucket.
fn start_store(in_pod: &RunningContainer) -> Option<(Daemon, String)> {
    let weed = node::tool("weed")?;
    let enter = format!("nsenter --net --target {}", in_pod.pid());
    let identity = json!({"name": "test", "actions": ["Admin", "Read", "Write", "List"],
                          "credentials": [{"accessKey": "test", "secretKey": "secret"}]});
    write("/srv/store/s3.json", json!({"identities": [identity]}).to_string());
    // Its sockets have fixed paths in /tmp.
    let store = format!(
        "{enter} unshare --mount sh -c 'exec 3<{}; mount -t tmpfs none /tmp; exec /proc/self/fd/3 server \
         -dir=/srv/store -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 \
         -volume.max=30 -s3 -s3.config=/srv/store/s3.json -s3.port.iceberg=0'",
        weed.display()
    );
    let store = Daemon::start("weed", &store);
    let bucket = format!(
        "{enter} curl -fsS --noproxy '*' -m 20 --aws-sigv4 aws:amz:us-east-1:s3 -u test:secret \
         -H x-amz-content-sha256:UNSIGNED-PAYLOAD http://127.0.0.1:8333/bucket"
    );
    eventually("the store has a bucket", || try_sh(&format!("{bucket} -X PUT")).is_ok());
    eventually("it takes a file", || try_sh(&format!("{bucket}/ready -X PUT -d x")).is_ok());
    Some((store, bucket))
}

#[test]
fn every_file_that_the_app_closed_is_in_the_store_though_its_s3fs_sidecar_is_killed() {
    on_node(|node| {
        let (engine, _agent) = (Containerd::start(node), node.start_agent());
        node.set_policy(
            "defaults.profile = 'restricted'
             [[grant]]\nname = 'g'\nmatch.namespace = 'tenant'\nfuse = true",
        );
        let pod = engine.pod(Pod::via(Way::ShimRunc).with_fuse("s3fs"));
        let volume = pod.empty_dir("data");
        let app = pod.start(&Container::hardened().with(mount(&volume, "/data")));
        let Some((_store, bucket)) = start_store(&app) else { return };
        let sidecar =
            Container { image: Image::with_fuse_daemons().with_s3fs(), ..Container::hardened() }
                .named("s3fs")
                .with(mount(&volume, "/data"))
                .running(
                    "export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=secret
                 mkdir -p /data/bucket && exec s3fs bucket /data/bucket -f \
                   -o url=http://127.0.0.1:8333,use_path_request_style,tmpdir=/dev/shm",
                );
        let mut s3fs = pod.start(&sidecar);
        eventually("the app sees the bucket", || app.try_sh("cat /data/bucket/ready").is_ok());
        // dd fails if its close does, where the shell would not notice.
        app.sh("touch /dev/shm/closed /dev/shm/failed; (n=0; until [ -e /dev/shm/stop ]; do n=$((n + 1))
                  if echo $n | dd of=/data/bucket/$n; then to=closed; else to=failed; fi
                  echo $n >>/dev/shm/$to; usleep 50000
                done) >/dev/null 2>&1 &");
        let lines = |name: &str| app.sh(&format!("cat /dev/shm/{name}")).lines().count();
        let wait_for_more = |name: &str| {
            let before = lines(name);
            eventually(name, || lines(name) > before + 2);
        };
        for _ in 0..2 {
            wait_for_more("closed");
            sh(&format!("kill -KILL {}", s3fs.pid()));
            wait_for_more("failed");
            s3fs.remove();
            s3fs = pod.start(&sidecar);
        }
        wait_for_more("closed");
        for name in app.sh("touch /dev/shm/stop; cat /dev/shm/closed").lines() {
            assert_eq!(sh(&format!("{bucket}/{name}")), name);
        }
        assert_eq!(sh(&format!("ls -A {volume}/bucket")), "");
    });
}
