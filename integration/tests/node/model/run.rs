//! One life of a scenario's pod.

use std::collections::BTreeMap;

use mountwarden_integration::*;

use super::ops::Actor;
use super::scenario::{Access, Content, Event, Kind, Member, Scenario};

const MAIN: &str = "mkdir -p app/{data,db,fuse,csi}; cd app; ln -s conf link
    for file in conf data/rows data/lock db/table twin; do echo -n \"$file \" >$file; done";
const OTHER: &str = "mkdir -p app/other; cd app; echo -n theirs | tee conf >other/file";

const DEVICE: &str = "/dev/radio";
const USE: &str =
    "cat /proc/sys/net/core/somaxconn; find /claim -exec stat -c '%n %u:%g %a' {} + | sort
    (echo >>/claim/db/table) 2>&1 || true; (: <>/dev/radio) 2>&1 || true";

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// Init containers copy, `chown` and `sysctl`, a device plugin gives the device, the node mounts FUSE, and propagation brings the driver's mount.
    Workaround,
    Mountwarden,
}

pub struct Run<'a> {
    side: Side,
    scenario: &'a Scenario,
    pod: RunningPod<'a>,
    volume: String,
    csi: String,
    claim: String,
    has_device: bool,
    /// What the FUSE sidecar and the CSI driver serve.
    stores: [String; 2],
    driver: Option<Driver>,
    nodes_fuse: Option<Driver>,
    running: BTreeMap<usize, (Actor<'a>, RunningContainer)>,
    hidden: Vec<&'static str>,
}

impl<'a> Run<'a> {
    /// What its containers have observed, step by step.
    pub fn of(engine: &'a Containerd, pod: Pod, side: Side, scenario: &'a Scenario) -> Vec<String> {
        let mut run = Self::new(engine, pod, side, scenario);
        let mut seen = Vec::from_iter(scenario.events.iter().enumerate().map(|it| run.step(it)));
        seen.extend(run.stores.iter().map(|store| read(format!("{store}/stored"))));
        run.running.clear();
        run.pod.end();
        run.nodes_fuse.into_iter().for_each(Driver::crash_and_unmount);
        run.pod.delete();
        sh("umount --lazy /srv/driver.*; rmdir /srv/driver.*");
        seen
    }

    fn new(engine: &'a Containerd, mut pod: Pod, side: Side, scenario: &'a Scenario) -> Self {
        // The hook alone cannot give one.
        let has_device = scenario.has_supplies && !pod.way.registers_hook();
        if side == Side::Workaround {
            pod = Pod { way: Way::Bare, privileged: scenario.has_supplies, ..pod };
        } else {
            if scenario.has_supplies {
                pod = pod.annotated("mountwarden/own-paths", "/claim");
                pod = pod.annotated("mountwarden/sysctls", "net.core.somaxconn=777");
            }
            pod.annotations.extend(has_device.then_some(("mountwarden/devices", DEVICE)));
            pod = pod.annotated("mountwarden/union-paths", "/app");
            if scenario.members.iter().any(|member| member.serves_fuse) {
                pod = pod.with_fuse("app");
            }
            if scenario.kind == Kind::Overlay {
                pod = pod.annotated("mountwarden/union", "overlay");
            }
        }
        let pod = engine.pod(pod);
        let volume = match scenario.kind {
            Kind::CopyInMemory => pod.memory_empty_dir("app", "8m"),
            _ => pod.empty_dir("app"),
        };
        let stores = [pod.empty_dir("store"), sh("mktemp -d /srv/store.XXXXXX")];
        sh(&format!("chmod 777 {0}; install -m 666 /dev/null {0}/stored", stores[1]));
        sh(&format!("install -m 666 /dev/null {}/stored", stores[0]));
        let csi = pod.csi_path("pv");
        let driver = Some(Driver::mount_over(&stores[1], &csi));
        let (nodes_fuse, running, hidden) = (None, BTreeMap::new(), vec!["csi", "fuse", "other"]);
        let claim = format!("{}/volumes/kubernetes.io~local-volume/claim", pod.dir);
        sh(&format!(
            "mkdir -p {claim}/db; cd {claim}; touch db/table; install -m 4755 /dev/null run; ln -s /etc link
             [ -e {DEVICE} ] || cp -a /dev/fuse {DEVICE}; chmod 666 {DEVICE}"
        ));
        let run = Self {
            side,
            scenario,
            pod,
            volume,
            csi,
            claim,
            has_device,
            stores,
            driver,
            nodes_fuse,
            running,
            hidden,
        };
        if side == Side::Workaround {
            run.copy_as_an_init_container(Content::Other);
            run.copy_as_an_init_container(Content::Main);
        }
        if side == Side::Workaround && scenario.has_supplies {
            let privileged = Container { privileged: true, ..Container::default() };
            run.run_init(privileged.running("sysctl -w net.core.somaxconn=777"));
        }
        run
    }

    fn run_init(&self, container: Container) {
        let init = self.pod.start(&container.named("setup"));
        assert_eq!(init.wait(), 0, "{}", init.output());
    }

    /// Before the first container that is not root.
    fn chown_as_an_init_container(&self, member: &Member) {
        if member.uid != 0 && sh(&format!("stat -c %u {}", self.claim)) == "0" {
            // Of these users, the image has a group for only one.
            let chown = format!(
                "chown -R {}:{} /claim",
                member.uid,
                if member.uid == 1001 { 1001 } else { 0 }
            );
            self.run_init(Container::default().running(&chown).with(mount(&self.claim, "/claim")));
        }
    }

    fn image(&self, content: Content) -> Image {
        // Only a copy has ACL entries for the pod's other users, and keeps hard links for good.
        let more =
            if self.scenario.kind == Kind::Overlay { "chmod -R a+w ." } else { "ln twin twin.2" };
        match content {
            Content::Main => Image::with_fuse_daemons().with_layer(&format!("{MAIN}; {more}")),
            Content::Other => Image::default().with_layer(OTHER),
            Content::None => Image::default(),
        }
    }

    fn copy_as_an_init_container(&self, content: Content) {
        let copy = "cp -a /app/. /mnt; chmod -R a+w,-t /mnt";
        let init = Container { image: self.image(content), ..Container::default() };
        self.run_init(init.running(copy).with(mount(&self.volume, "/mnt")));
    }

    fn step(&mut self, (number, event): (usize, &Event)) -> String {
        match *event {
            Event::Do(index, op) => {
                let outcome = self.running.get_mut(&index).unwrap().0.act(op, number, &self.hidden);
                return format!("{} {op:?} => {outcome:?}", self.scenario.members[index].name);
            }
            Event::Use(index) => {
                return format!("{event:?} => {:?}", self.running[&index].1.try_sh(USE));
            }
            Event::Start(index) => self.start(index, &self.scenario.members[index]),
            Event::Stop(index) => self.running.remove(&index).map(|(_, it)| it).unwrap().remove(),
            Event::RestartDriver => {
                self.driver.take().unwrap().crash();
                self.driver = Some(Driver::mount_over(&self.stores[1], &self.csi));
                let users = self.running.iter().filter(|it| self.scenario.members[*it.0].has_csi);
                for (_, (actor, _)) in users {
                    eventually("the CSI volume is back", || actor.path("csi/stored").exists());
                }
            }
        }
        format!("{event:?}")
    }

    fn start(&mut self, index: usize, member: &'a Member) {
        let base = if member.uid == 0 { Container::default() } else { Container::hardened() };
        let mut container =
            Container { image: self.image(member.content), user: member.uid, ..base }
                .named(member.name)
                .with(match member.access {
                    Access::Whole => mount(&self.volume, "/app"),
                    Access::ReadOnly => mount(&self.volume, "/app").read_only(),
                    Access::SubPath => mount(&self.pod.sub_path(&self.volume, "data"), "/part"),
                });
        container.mounts.extend(self.scenario.has_supplies.then(|| mount(&self.claim, "/claim")));
        if self.side == Side::Workaround && self.scenario.has_supplies {
            self.chown_as_an_init_container(member);
            container.devices.extend(self.has_device.then(|| (DEVICE.into(), DEVICE.into())));
        }
        let csi = mount(&self.csi, "/app/csi");
        let csi = if self.side == Side::Workaround { csi.host_to_container() } else { csi };
        container.mounts.extend(member.has_csi.then_some(csi));
        match self.side {
            _ if !member.serves_fuse => {}
            Side::Workaround => {
                self.nodes_fuse =
                    Some(Driver::mount(&self.stores[0], &format!("{}/fuse", self.volume)))
            }
            Side::Mountwarden => {
                let serve = "exec bindfs -f -o attr_timeout=0,entry_timeout=0 /store /app/fuse";
                container = container.running(serve).with(mount(&self.stores[0], "/store"));
            }
        }
        let started = self.pod.start(&container);
        let actor = Actor::new(member, started.pid());
        if member.serves_fuse {
            eventually("the sidecar has mounted", || {
                assert_eq!(started.exit_code(), None, "{}", started.output());
                actor.path("fuse/stored").exists()
            });
        }
        // An image's files come with its first container that has the union.
        if member.content == Content::Other && member.access == Access::Whole {
            self.hidden.retain(|name| *name != "other");
        }
        self.running.insert(index, (actor, started));
    }
}
