//! A tenant swaps symlinks while mountwarden works, and an admin replaces the policy.

use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};

use mountwarden_integration::broker::{Call, MOUNT};
use mountwarden_integration::node::rounds;
use mountwarden_integration::*;
use rustix::fs::{self, CWD, Mode, OFlags, RenameFlags, inotify};
use serde_json::json;

pub const CANARY: &str = "/srv/canary";
/// While this exists, the runtime is in its hooks. The runtime's own races are not our subject.
const IN_HOOKS: &str = "/run/in-hooks";

/// Files on the host, watched for any access.
pub struct Canary(OwnedFd);

impl Canary {
    pub fn hatch() -> Self {
        sh(&format!(
            "mkdir -m 777 {CANARY}; cd {CANARY}; mkdir log; echo secret | tee file >log/file"
        ));
        let watcher =
            inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
        for dir in [CANARY.to_owned(), format!("{CANARY}/log")] {
            // Opening a name, with no reading, also raises an event on some kernels.
            let events = inotify::WatchFlags::ALL_EVENTS
                - inotify::WatchFlags::OPEN
                - inotify::WatchFlags::CLOSE_NOWRITE;
            inotify::add_watch(&watcher, dir, events).unwrap();
        }
        Self(watcher)
    }

    fn was_touched(&self) -> bool {
        inotify::Reader::new(&self.0, &mut [MaybeUninit::uninit(); 1024]).next().is_ok()
    }

    pub fn assert_unharmed(self) {
        assert!(!self.was_touched());
        assert_eq!(read("/proc/self/mountinfo").matches("canary").count(), 0);
        read(format!("{CANARY}/file"));
        assert!(self.was_touched(), "the watch sees nothing");
    }
}

/// Runs `work` while each path keeps trading places with a symlink to its target. In round 0 they
/// never do, and in round 1 only once, so that both ends of the race are sure to be tried.
pub fn swapping<T>(
    round: usize,
    links: &[(String, String)],
    when: &str,
    work: impl FnOnce() -> T,
) -> T {
    let twin = |path: &str| format!("{path}.twin");
    let swap =
        |path: &str| fs::renameat_with(CWD, path, CWD, twin(path), RenameFlags::EXCHANGE).unwrap();
    for (path, target) in links {
        std::os::unix::fs::symlink(target, twin(path)).unwrap();
    }
    let done = AtomicBool::new(false);
    let result = std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut random, mut swaps) = (fastrand::Rng::with_seed(round as u64), 0);
            while !done.load(Ordering::Relaxed) && (round > 1 || swaps < round) {
                if Path::new(when).exists() {
                    swap(&random.choice(links).unwrap().0);
                    swaps += 1;
                }
                std::thread::yield_now();
            }
        });
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Ordering::Relaxed);
        result.unwrap()
    });
    for (path, _) in links {
        if Path::new(path).is_symlink() {
            swap(path);
        }
        std::fs::remove_file(twin(path)).unwrap();
    }
    result
}

/// A container whose hook runs between two that mark the time, and note a mount on the canary.
fn raced_bundle(node: &Node) -> Bundle {
    let mut bundle = Bundle::new(node, Way::HookCrun);
    let shell = |script: String| json!({"path": "/bin/sh", "args": ["sh", "-c", script], "env": ["PATH=/usr/bin:/bin"]});
    let hooks = bundle.spec["hooks"]["createRuntime"].as_array_mut().unwrap();
    hooks.insert(0, shell(format!("read -r _; : >{IN_HOOKS}")));
    let note_mounts = r#"read -r state; pid=${state#*\"pid\":}
        grep -E ' (/srv)?/canary' /proc/${pid%%,*}/mountinfo >>/run/mounted; [ $? != 2 ]"#;
    hooks.push(shell(note_mounts.into()));
    bundle
}

fn race(round: usize, bundle: &mut Bundle, links: &[(String, String)]) {
    let _ = std::fs::remove_file(IN_HOOKS);
    let outcome =
        swapping(round, links, IN_HOOKS, || bundle.run("cat /var/log/* /var/log/*/* 2>&1 || true"));
    assert!(round > 0 || outcome.is_ok(), "{outcome:?}");
    assert!(!outcome.unwrap_or_else(|error| error).contains("secret"));
    assert_eq!(read("/run/mounted"), "");
}

fn empty(dir: &str) {
    for entry in std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        std::fs::remove_file(&entry).or_else(|_| std::fs::remove_dir_all(&entry)).unwrap();
    }
}

#[test]
fn symlinks_swapped_into_the_image_lead_nowhere_on_the_host() {
    on_node(|node| {
        let canary = Canary::hatch();
        node.set_policy(
            "[[union]]\npath = '/var/log'\ncollect = true\n[[grant]]\nname = 'f'\nmatch.namespace = 'tenant'\nfuse = true",
        );
        for feature in ["seed", "overlay", "collect", "fuse"] {
            let mut bundle = raced_bundle(node);
            let (root, volume) = (bundle.rootfs(), bundle.empty_dir("logs"));
            // Only a directory that is wholly in the upper layer can be renamed.
            sh(&format!(
                "cd {root}; rm -r var usr/bin; mkdir -p var/log/nginx usr/bin; echo image | tee var/log/file >var/log/nginx/file"
            ));
            let link =
                |path: &str, target: &str| (format!("{root}/{path}"), format!("{CANARY}{target}"));
            let in_logs = [link("var/log/nginx", ""), link("var/log/file", "/file")];
            let choices = match feature {
                "fuse" => vec![vec![link("usr/bin", "")]],
                _ => vec![vec![link("var", "")], vec![link("var/log", "")], in_logs.into()],
            };
            match feature {
                "fuse" => bundle.annotate("mountwarden/fuse", "*"),
                "collect" => &mut bundle,
                strategy => {
                    bundle.annotate("mountwarden/union", strategy).bind(mount(&volume, "/var/log"))
                }
            };
            for round in 0..rounds(20, 2500) {
                race(round, &mut bundle, &choices[round % choices.len()]);
                empty(&volume);
            }
        }
        canary.assert_unharmed();
    });
}

#[test]
fn symlinks_swapped_into_the_volume_lead_nowhere_on_the_host() {
    on_node(|node| {
        let canary = Canary::hatch();
        for strategy in ["auto", "overlay"] {
            let mut bundle = raced_bundle(node);
            let sub_path = format!("{}/app", bundle.empty_dir("logs"));
            let source = format!("{}/volume-subpaths/logs/app/0", bundle.pod_dir);
            sh(&format!("mkdir -p {sub_path} {source}; mount --bind {sub_path} {source}"));
            bundle.annotate("mountwarden/union", strategy).bind(mount(&source, "/var/log"));
            for round in 0..rounds(30, 5000) {
                let inside = format!("{sub_path}/nginx");
                std::fs::create_dir(&inside).unwrap();
                let swapped = if round % 2 == 0 { inside } else { sub_path.clone() };
                race(round, &mut bundle, &[(swapped, CANARY.into())]);
                empty(&sub_path);
            }
        }
        canary.assert_unharmed();
    });
}

#[test]
fn a_fuse_mount_point_that_is_swapped_is_never_the_hosts() {
    on_node(|node| {
        let (canary, _agent) = (Canary::hatch(), node.start_agent());
        let mut app = crate::fuse::bundle_with_fuse(node, Way::ShimRunc);
        let point = format!("{}/point", app.empty_dir("data"));
        std::fs::create_dir(&point).unwrap();
        app.start("sleep 3600").unwrap();
        // Opened from out here, the link gives a descriptor on the host's own directory.
        let (pid, links) = (app.pid(), [(point, CANARY.into())]);
        let open = || {
            fs::open(format!("/proc/{pid}/root/data/point"), OFlags::PATH, Mode::empty()).unwrap()
        };
        for round in 0..rounds(60, 10_000) {
            let reply = swapping(round, &links, "/", || {
                let mut call = Call::from_container(pid);
                match call.send(MOUNT, &open()).reply() {
                    device if device == "\"device\"" => {
                        call.0.write_all(b"\"proceed\"").map(|()| call.reply()).unwrap()
                    }
                    refusal => refusal,
                }
            });
            assert!(!read(format!("/proc/{pid}/mountinfo")).contains("canary"));
            if reply == "\"done\"" {
                let mut call = Call::from_container(pid);
                call.send(br#"{"unmount":{"lazy":true}}"#, &open())
                    .0
                    .shutdown(std::net::Shutdown::Write)
                    .unwrap();
                assert_eq!(call.reply(), "\"done\"");
            } else {
                assert!(round > 0 && reply.contains("refused"), "{reply}");
            }
        }
        assert_eq!(app.sh("grep -c ' fuse ' /proc/mounts || true"), "0");
        canary.assert_unharmed();
    });
}

/// Even generations grant NET_ADMIN and odd ones SYS_PTRACE, each from another file. All grant
/// SYS_NICE. So a mix of two grants both of the first, or neither, and lacks or repeats a name.
fn policy_files(generation: usize) -> [String; 2] {
    let grant = |capability| {
        format!(
            "[[grant]]\nname = 'g{generation}'\nmatch.namespace = 'tenant'\ncapabilities = ['SYS_NICE', '{capability}']\n"
        )
    };
    let padding = format!("# {generation}\n").repeat(2000);
    match generation % 2 {
        0 => [padding.clone() + &grant("NET_ADMIN"), padding],
        _ => [padding.clone(), padding + &grant("SYS_PTRACE")],
    }
}

#[test]
fn each_of_a_hundred_starts_at_once_is_judged_by_one_whole_policy() {
    on_node(|node| {
        let by_directory: fn(usize) = |generation| {
            for (name, text) in ["a", "b"].iter().zip(policy_files(generation)) {
                write(format!("/etc/mountwarden/{generation}/{name}.toml"), text);
            }
            std::os::unix::fs::symlink(generation.to_string(), "/etc/mountwarden/next").unwrap();
            std::fs::rename("/etc/mountwarden/next", "/etc/mountwarden/policy.d").unwrap();
        };
        let in_place: fn(usize) =
            |generation| write("/etc/mountwarden/policy.toml", policy_files(generation).concat());
        let mut bundles = Vec::from_iter((0..100).map(|index| {
            let mut bundle = Bundle::new(node, [Way::ShimCrun, Way::HookRunc][index / 2 % 2]);
            bundle.add_capability("CAP_SYS_NICE");
            if index % 2 == 1 {
                bundle.add_capability("CAP_NET_ADMIN").add_capability("CAP_SYS_PTRACE");
            }
            bundle
        }));
        for replace in [by_directory, in_place].into_iter().cycle().take(rounds(2, 20)) {
            sh("rm -rf /etc/mountwarden");
            replace(0);
            bundles[0].run("true").unwrap();
            let barrier = &Barrier::new(bundles.len());
            std::thread::scope(|scope| {
                let starts = Vec::from_iter(
                    bundles
                        .iter_mut()
                        .map(|bundle| scope.spawn(move || (barrier.wait(), bundle.run("true")).1)),
                );
                for generation in
                    (1..).take_while(|_| !starts.iter().all(|start| start.is_finished()))
                {
                    replace(generation);
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
                for (index, outcome) in
                    starts.into_iter().map(|start| start.join().unwrap()).enumerate()
                {
                    let lacks = |name| outcome.as_ref().is_err_and(|error| error.contains(name));
                    let is_whole = if index % 2 == 0 {
                        outcome.is_ok()
                    } else {
                        lacks("NET_ADMIN") != lacks("SYS_PTRACE")
                    };
                    assert!(is_whole && !lacks("SYS_NICE"), "{index}: {outcome:?}");
                }
            });
        }
    });
}
