//! A random pod, and what happens to it. It keeps clear of the differences that docs/unions.md lists.

use std::fmt;

use fastrand::Rng;

use super::ops::Op;

/// Two images have files in `/app`, and both have `conf`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Main,
    Other,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Whole,
    ReadOnly,
    /// The image's directory `data`.
    SubPath,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Copy,
    CopyInMemory,
    Overlay,
}

#[derive(Debug)]
pub struct Member {
    pub name: &'static str,
    pub uid: u32,
    pub content: Content,
    pub access: Access,
    /// Whether it has the CSI volume, on `csi` within the union.
    pub has_csi: bool,
    /// Whether it mounts FUSE on `fuse` within the union.
    pub serves_fuse: bool,
}

#[derive(Debug)]
pub enum Event {
    Start(usize),
    Stop(usize),
    Do(usize, Op),
    RestartDriver,
    /// A container tries what the pod was supplied with.
    Use(usize),
}

pub struct Scenario {
    pub seed: u64,
    pub kind: Kind,
    /// Whether it has a claim of root's files to own, a sysctl to set and a device to open.
    pub has_supplies: bool,
    pub members: Vec<Member>,
    pub events: Vec<Event>,
}

impl fmt::Display for Scenario {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "seed {}, {:?}", self.seed, self.kind)?;
        self.members.iter().try_for_each(|member| writeln!(out, "{member:?}"))
    }
}

struct Author {
    random: Rng,
    scenario: Scenario,
    running: Vec<usize>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let kind = [Kind::Copy, Kind::Overlay, Kind::CopyInMemory][seed as usize % 3];
        let has_supplies = seed % 4 >= 2;
        let scenario = Self { seed, kind, has_supplies, members: Vec::new(), events: Vec::new() };
        let mut author = Author { random: Rng::with_seed(seed), scenario, running: Vec::new() };
        author.write(kind == Kind::Overlay, seed % 2 == 1);
        author.scenario
    }
}

impl Author {
    fn write(&mut self, is_overlay: bool, has_fuse: bool) {
        // An overlay must come first, and lasts only while a container has it.
        if !is_overlay && self.random.bool() {
            let init = self.start("init", Content::Main, Access::Whole, false);
            self.act(12);
            self.stop(init);
        }
        if !is_overlay && !has_fuse && self.random.bool() {
            let access = self.any_access();
            self.start("early", Content::None, access, false);
        }
        self.start("app", Content::Main, Access::Whole, has_fuse);
        self.act(10);
        for (index, name) in ["one", "two", "three"].into_iter().enumerate() {
            let content = self.random.choice([Content::Main, Content::Other, Content::None]);
            let access = if is_overlay && index == 0 { Access::Whole } else { self.any_access() };
            self.start(name, content.unwrap(), access, false);
            self.act(20);
        }
        for _ in 0..2 {
            self.scenario.events.extend(self.random.bool().then_some(Event::RestartDriver));
            let members = &self.scenario.members;
            let restarts = self.running.iter().copied().filter(|&it| !members[it].serves_fuse);
            let member = self.random.choice(Vec::from_iter(restarts)).unwrap();
            self.stop(member);
            self.act(5);
            self.run(member);
            self.act(20);
        }
        for &member in &self.running {
            self.scenario.events.extend([Op::List, Op::Events].map(|op| Event::Do(member, op)));
        }
    }

    fn any_access(&mut self) -> Access {
        self.random
            .choice([Access::Whole, Access::Whole, Access::ReadOnly, Access::SubPath])
            .unwrap()
    }

    fn start(&mut self, name: &'static str, content: Content, access: Access, fuse: bool) -> usize {
        let (index, uid) = (self.scenario.members.len(), self.random.choice([0, 1001, 1002]));
        let has_csi = access == Access::Whole && self.random.bool();
        let member =
            Member { name, uid: uid.unwrap(), content, access, has_csi, serves_fuse: fuse };
        self.scenario.members.push(member);
        self.run(index);
        index
    }

    fn run(&mut self, member: usize) {
        self.scenario.events.push(Event::Start(member));
        self.scenario.events.extend(self.scenario.has_supplies.then_some(Event::Use(member)));
        self.running.push(member);
    }

    fn stop(&mut self, member: usize) {
        self.running.retain(|&other| other != member);
        self.scenario.events.push(Event::Stop(member));
    }

    fn act(&mut self, count: usize) {
        for _ in 0..count {
            let index = *self.random.choice(&self.running).unwrap();
            let op = self.op(index);
            self.scenario.events.push(Event::Do(index, op));
        }
    }

    fn op(&mut self, index: usize) -> Op {
        let (member, is_copy) =
            (&self.scenario.members[index], self.scenario.kind != Kind::Overlay);
        let is_whole = member.access != Access::SubPath;
        let mut files = vec!["data/rows", "data/new"];
        if is_whole {
            files.extend(["conf", "new", "db/table", "db/new"]);
            // An overlay parts an image's hard links at the first write.
            files.extend(is_copy.then_some("twin"));
        }
        let [file, other] = [(); 2].map(|()| *self.random.choice(&files).unwrap());
        let mut ops = vec![Op::Append(file), Op::Append(file), Op::Read(file), Op::Remove(file)];
        ops.extend([
            Op::Rename(file, other),
            Op::Link(file, other),
            Op::Lock("data/lock"),
            Op::List,
        ]);
        ops.extend([Op::Watch("data"), Op::Events, Op::Listen("data/socket")]);
        ops.extend([Op::Connect("data/socket"), Op::Lock(file)]);
        ops.extend(is_whole.then_some(Op::Replace("db")));
        // An overlay cannot rename an image's directory.
        ops.extend((is_whole && is_copy).then_some(Op::Rename("db", "db.old")));
        ops.extend(member.has_csi.then_some(Op::Append("csi/stored")));
        if member.access == Access::Whole && self.scenario.members.iter().any(|it| it.serves_fuse) {
            ops.extend([Op::Append("fuse/stored"), Op::Read("fuse/stored")]);
        }
        self.random.choice(ops).unwrap()
    }
}
