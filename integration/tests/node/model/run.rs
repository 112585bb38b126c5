//! One life of a scenario's pod.

use std::collections::BTreeMap;

use mountwarden_integration::*;

use super::ops::Actor;
use super::scenario::{Access, Content, Event, Kind, Member, Scenario};

const MAIN: &str = "mkdir -p app/{data,db,fuse,csi}; cd app; ln -s conf link
    for file in conf data/rows data/lock db/table twin; do echo -n \"$file \" >$file; done";
const OTHER: &str = "mkdir -p app/other; cd app; echo -n theirs | tee conf >other/file";

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// An init container copies, the node mounts FUSE, and propagation brings the driver's mount.
    Workaround,
    Mountwarden,
}

pub struct Run<'a> {
    side: Side,
    scenario: &'a Scenario,
    pod: RunningPod<'a>,
    volume: String,
    csi: String,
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
        if side == Side::Mountwarden {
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
        let run =
            Self { side, scenario, pod, volume, csi, stores, driver, nodes_fuse, running, hidden };
        if side == Side::Workaround {
            run.copy_as_an_init_container(Content::Other);
            run.copy_as_an_init_container(Content::Main);
        }
        run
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
        let init =
            self.pod.start(&init.named("copy").running(copy).with(mount(&self.volume, "/mnt")));
        assert_eq!(init.wait(), 0, "{}", init.output());
    }

    fn step(&mut self, (number, event): (usize, &Event)) -> String {
        match *event {
            Event::Do(index, op) => {
                let outcome = self.running.get_mut(&index).unwrap().0.act(op, number, &self.hidden);
                return format!("{} {op:?} => {outcome:?}", self.scenario.members[index].name);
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
