//! Random pods do the same things with and without mountwarden. Whatever worked on the bare volume
//! must work, and leave the same lines in the same files.

use std::collections::BTreeMap;

use fastrand::Rng;
use mountwarden_integration::bundle::HOST_ID_OF_ROOT;
use mountwarden_integration::node::rounds;
use mountwarden_integration::*;
use serde_json::json;

const FS_GROUP: u32 = 2000;

/// Every kind of owner and mode that could stand in a user's way.
const IMAGE: &str = "install -d -m 700 private; install -m 600 /dev/null private/audit.log
    install -d -o 7 -g 7 -m 750 db db/slow; echo image >db/slow/query.log; chmod 444 db/slow/query.log
    install -o 7 -g 7 -m 600 /dev/null top.log; install -d -m 555 sealed";
#[rustfmt::skip]
const FILES: &[&str] = &[
    "build.log", "top.log", "new.log", "nginx/access.log", "nginx/new.log", "private/audit.log",
    "db/slow/query.log", "db/new/new.log", "sealed/new.log",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Medium {
    Disk,
    Memory,
    /// A local persistent volume, which gets no union.
    Local,
}

#[derive(Debug)]
struct Scenario {
    medium: Medium,
    sub_path: bool,
    fs_group: bool,
    user_namespace: bool,
    strategy: Option<&'static str>,
    containers: Vec<Member>,
}

#[derive(Debug)]
struct Member {
    uid: u32,
    drops_capabilities: bool,
    read_only_root: bool,
    /// Whether it ends before the next one starts.
    is_init: bool,
    mounts_at: &'static str,
    /// `@` stands for where it mounts the volume.
    steps: Vec<String>,
    /// Run on the node after its steps.
    collector: Option<String>,
}

impl Scenario {
    fn new(random: &mut Rng) -> Self {
        let medium = random.choice([Medium::Disk, Medium::Disk, Medium::Memory, Medium::Local]);
        let medium = medium.unwrap();
        let strategy = match medium {
            Medium::Disk => random.choice([None, Some("seed"), Some("overlay")]).unwrap(),
            _ => None,
        };
        // An overlay that is asked for by name is for one writer, and no collector that writes.
        let is_overlay = strategy == Some("overlay");
        let mut line = 0..;
        let containers = (0..random.usize(1..=3)).map(|_| Member {
            uid: random.choice([0, 0, 33, 1001, 1002]).unwrap(),
            drops_capabilities: random.bool(),
            read_only_root: random.bool(),
            is_init: is_overlay || random.bool(),
            mounts_at: random.choice(["/var/log", "/var/log", "/mnt"]).unwrap(),
            steps: (0..8).map(|_| step(random, line.next().unwrap())).collect(),
            collector: (!is_overlay && random.bool()).then(|| {
                let (file, number) = (random.choice(FILES).unwrap(), line.next().unwrap());
                let choices = [format!("rm {file}"), format!("mv {file} {file}.{number}")];
                format!("cd @; {}", random.choice(choices).unwrap())
            }),
        });
        let mut containers: Vec<_> = containers.collect();
        // A file has one owner, so of two users that run at once only the first can change modes.
        let first_to_stay = containers.iter().position(|member| !member.is_init);
        for member in containers.iter_mut().skip(first_to_stay.map_or(usize::MAX, |at| at + 1)) {
            member.steps.retain(|step| !step.contains("chmod"));
        }
        let [sub_path, fs_group] = [random.bool(), random.bool()];
        Self {
            medium,
            sub_path,
            fs_group,
            user_namespace: random.u8(..4) == 0,
            strategy,
            containers,
        }
    }

    /// As the kubelet makes it. Returns the directory, and the bind's source.
    fn volume(&self, pod: &Bundle) -> (String, String) {
        let root = match self.medium {
            Medium::Local => format!("{}/volumes/kubernetes.io~local-volume/logs", pod.pod_dir),
            _ => pod.empty_dir("logs"),
        };
        let shift = if self.user_namespace { HOST_ID_OF_ROOT } else { 0 };
        let mut script = format!("mkdir -p -m 777 {root}\n");
        if self.medium != Medium::Disk {
            script += &format!("mount -t tmpfs -o size=8m tmpfs {root}\n");
        }
        script += &format!("chown {shift}:{shift} {root}\n");
        if self.fs_group {
            script += &format!("chgrp {} {root}; chmod g+s {root}\n", shift + FS_GROUP);
        }
        if !self.sub_path {
            sh(&script);
            return (root.clone(), root);
        }
        let source = format!("{}/volume-subpaths/logs/app/0", pod.pod_dir);
        sh(&format!(
            "{script} mkdir -p {root}/app {source}; chown --reference {root} {root}/app
             chmod --reference {root} {root}/app; mount --bind {root}/app {source}"
        ));
        (format!("{root}/app"), source)
    }

    fn configure(&self, bundle: &mut Bundle, member: &Member, source: &str) {
        sh(&format!("cd {}/var/log; {IMAGE}", bundle.rootfs()));
        if self.user_namespace {
            sh(&format!(
                "cd {}/var/log; find . -mindepth 1 -not -name build.log -printf '%U %G %p\\n' | while read -r u g path; do
                   chown $((u + {HOST_ID_OF_ROOT})):$((g + {HOST_ID_OF_ROOT})) $path; done",
                bundle.rootfs()
            ));
            bundle.in_user_namespace();
        }
        bundle.as_user(member.uid).bind(mount(source, member.mounts_at));
        bundle.spec["root"]["readonly"] = member.read_only_root.into();
        if member.drops_capabilities {
            bundle.spec["process"]["capabilities"] =
                json!({"bounding": [], "effective": [], "permitted": []});
        }
        if self.fs_group {
            bundle.spec["process"]["user"]["additionalGids"] = json!([FS_GROUP]);
        }
        if let Some(strategy) = self.strategy {
            bundle.annotate("mountwarden/union", strategy);
        }
    }

    /// Runs each step that `is_wanted`, and says what became of it.
    fn run(&self, node: &Node, way: Way, is_wanted: impl Fn(&str) -> bool) -> Run {
        let pod = Bundle::new(node, way);
        let (volume, source) = self.volume(&pod);
        let (mut run, mut running) = (Run::default(), Vec::new());
        for member in &self.containers {
            let mut bundle = pod.sibling(node, way);
            self.configure(&mut bundle, member, &source);
            let image = || {
                sh(&format!("cd {}/var/log; find . -printf '%p %U:%G %m %s\\n'", bundle.rootfs()))
            };
            let (before, rootfs) = (image(), bundle.rootfs());

            let steps = Vec::from_iter(member.steps.iter().filter(|step| is_wanted(step)));
            let script = steps.iter().map(|step| {
                format!("echo $( ({}) 2>&1 || echo failed); ", step.replace('@', member.mounts_at))
            });
            let output = format!("{}/output", bundle.dir);
            bundle.save(&format!("{}echo done; exec sleep 600", String::from_iter(script)));
            // The runtime's own exec would not give the user its groups.
            sh(&format!("{} run -d -b {} {} >>{output}", way.program(), bundle.dir, bundle.id));
            eventually("its steps are done", || read(&output).ends_with("done\n"));
            let printed = read(&output);
            run.steps.extend(steps.into_iter().cloned().zip(printed.lines().map(str::to_owned)));

            if let Some(step) = member.collector.as_ref().filter(|step| is_wanted(step)) {
                let outcome = try_sh(&step.replace('@', &volume));
                run.steps.insert(step.clone(), outcome.unwrap_or_else(|error| error + "failed"));
            }
            let after = sh(&format!("cd {rootfs}/var/log; find . -printf '%p %U:%G %m %s\\n'"));
            assert_eq!(after, before, "the image changed");
            if member.is_init { bundle.delete() } else { running.push(bundle) }
        }
        running.iter().for_each(Bundle::delete);
        run.lines = sh(&format!("cd {volume}; {{ grep -r ^line . || true; }} | sort"));
        run
    }
}

#[derive(Debug, Default, PartialEq)]
struct Run {
    /// What each step printed.
    steps: BTreeMap<String, String>,
    /// The pod's lines, each after its file's name, as the node sees them at the end.
    lines: String,
}

/// Something that a program does to its logs. The number makes each step differ from every other.
fn step(random: &mut Rng, number: usize) -> String {
    let file = format!("@/{}", random.choice(FILES).unwrap());
    let dir = file.rsplit_once('/').unwrap().0;
    let append = format!("mkdir -p {dir} && echo line {number} >>{file}");
    let choices = [
        append.clone(),
        append.clone(),
        format!("mkdir -p {dir} && echo line {number} >{file}"),
        format!("{append} && chmod 644 {file} && touch -d 2020-01-01 {file}"),
        format!("{append} && grep ^line {file}"),
        format!("grep ^line {file}"),
        format!("mv {file} {file}.{number}"),
        format!("rm -f {file}"),
    ];
    format!(": {number}; {}", random.choice(choices).unwrap())
}

#[test]
fn whatever_works_on_the_bare_volume_works_and_leaves_the_same_lines() {
    on_node(|node| {
        let _agent = node.start_agent();
        let (mut tried, mut worked) = (0, 0);
        for seed in 0..rounds(16, 1000) {
            let scenario = Scenario::new(&mut Rng::with_seed(seed as u64));
            // A step that fails can still do half its work, so the steps that worked run again alone.
            let mut bare = scenario.run(node, Way::Bare, |_| true);
            tried += bare.steps.len();
            while bare.steps.values().any(|printed| printed.ends_with("failed")) {
                let did_work =
                    |step: &str| bare.steps.get(step).is_some_and(|it| !it.ends_with("failed"));
                bare = scenario.run(node, Way::Bare, did_work);
            }
            worked += bare.steps.len();

            // Only runc is given a user namespace here, as in the other tests.
            let ways = [Way::ShimRunc, Way::HookRunc, Way::ShimCrun, Way::HookCrun];
            let way = ways[seed % if scenario.user_namespace { 2 } else { 4 }];
            let guarded = scenario.run(node, way, |step| bare.steps.contains_key(step));
            let differs =
                guarded.steps.iter().find(|(step, printed)| bare.steps[*step] != **printed);
            assert_eq!(differs, None, "seed {seed}, {way:?}: {scenario:?}");
            assert_eq!(guarded, bare, "seed {seed}, {way:?}: {scenario:?}");
            sh("findmnt -rno TARGET | grep -E '^/var/lib/(bundles|kubelet)/' | tac | xargs umount
                rm -r /var/lib/bundles /var/lib/kubelet");
        }
        assert!(worked * 2 > tried, "only {worked} of {tried} steps worked on the bare volume");
    });
}
