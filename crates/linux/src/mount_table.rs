//! A namespace's mounts, from `mountinfo`. Asking it never wakes a file system.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Device {
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub id: u64,
    pub parent: u64,
    pub device: Device,
    /// The directory of its file system that it shows.
    pub root: PathBuf,
    pub mount_point: PathBuf,
    pub options: String,
    pub peer_group: Option<u64>,
    pub master: Option<u64>,
    pub fs_type: String,
    /// What its daemon calls it, or its export. Empty unless it is FUSE or NFS.
    pub source: String,
}

/// A file or directory by its file system and its path there: the same in every namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub device: Device,
    pub path: PathBuf,
}

impl Mount {
    pub fn has_option(&self, name: &str) -> bool {
        self.options.split(',').any(|option| option == name)
    }

    pub fn is_fuse(&self) -> bool {
        matches!(self.fs_type.split('.').next(), Some("fuse" | "fuseblk"))
    }

    /// Whether a daemon or a server answers for it, which can hang.
    pub fn can_hang(&self) -> bool {
        const NETWORK: &[&str] =
            &["nfs", "nfs4", "cifs", "smb3", "ceph", "9p", "lustre", "virtiofs", "afs", "beegfs"];
        self.is_fuse() || NETWORK.contains(&self.fs_type.as_str())
    }

    pub fn shows(&self) -> Location {
        Location { device: self.device, path: self.root.clone() }
    }

    /// The location of a path that lies on this mount.
    pub fn location_of(&self, path: &Path) -> Option<Location> {
        let rest = path.strip_prefix(&self.mount_point).ok()?;
        Some(Location { device: self.device, path: join(&self.root, rest) })
    }

    /// The path at which this mount would show a location.
    pub fn path_to(&self, location: &Location) -> Option<PathBuf> {
        let rest = location.path.strip_prefix(&self.root).ok()?;
        (location.device == self.device).then(|| join(&self.mount_point, rest))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let text = |field| std::str::from_utf8(field).ok();
        let (id, parent) =
            (text(fields.next()?)?.parse().ok()?, text(fields.next()?)?.parse().ok()?);
        let (major, minor) = text(fields.next()?)?.split_once(':')?;
        let root = fields.next().filter(|root| !root.is_empty())?;
        let mut mount = Self {
            id,
            parent,
            device: Device { major: major.parse().ok()?, minor: minor.parse().ok()? },
            root: PathBuf::new(),
            mount_point: unescape(fields.next()?),
            options: text(fields.next()?)?.to_owned(),
            peer_group: None,
            master: None,
            fs_type: String::new(),
            source: String::new(),
        };
        for tag in fields.by_ref().take_while(|&field| field != b"-") {
            match text(tag)?.split_once(':') {
                Some(("shared", group)) => mount.peer_group = group.parse().ok(),
                Some(("master", group)) => mount.master = group.parse().ok(),
                _ => {}
            }
        }
        mount.fs_type = String::from_utf8_lossy(fields.next()?).into_owned();
        let source = fields.next()?;
        mount.root = unescape(root_in_file_system(&mount.fs_type, root, source));
        if mount.is_fuse() || is_nfs(&mount.fs_type) {
            mount.source = unescape(source).to_string_lossy().into_owned();
        }
        Some(mount)
    }
}

pub(crate) fn is_nfs(fs_type: &str) -> bool {
    matches!(fs_type, "nfs" | "nfs4")
}

/// The directory that a mount shows, from what the kernel calls its root and its source.
pub(crate) fn root_in_file_system<'a>(fs_type: &str, root: &'a [u8], source: &'a [u8]) -> &'a [u8] {
    // NFS gives `/` as the root of every mount, and the directory as part of its source.
    if is_nfs(fs_type)
        && let Some(colon) = source.windows(2).position(|pair| pair == b":/")
    {
        return &source[colon + 1..];
    }
    // The kubelet's updates to a ConfigMap delete the file that a subPath shows.
    root.strip_suffix(b"//deleted").unwrap_or(root)
}

/// `Path::join`, without the trailing slash that an empty `rest` would leave.
pub fn join(base: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() { base.to_owned() } else { base.join(rest) }
}

fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        };
    }
}

/// The kernel's paths are clean, so they compare as bytes, which is much faster than by component.
fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

#[derive(Default)]
pub struct MountTable {
    mounts: Vec<Mount>,
    /// These two are sorted, and hold indices into `mounts`.
    by_id: Vec<(u64, usize)>,
    by_mount_point: Vec<usize>,
}

impl MountTable {
    pub fn of_host() -> io::Result<Self> {
        Self::read(File::open("/proc/self/mountinfo")?)
    }

    /// The file tells no size, and each small read would make the kernel find its place anew.
    pub fn read(mountinfo: File) -> io::Result<Self> {
        let mut bytes = Vec::with_capacity(32 << 10);
        mountinfo.take(u64::MAX).read_to_end(&mut bytes)?;
        Self::parse(&bytes)
    }

    pub fn parse(mountinfo: &[u8]) -> io::Result<Self> {
        let lines = mountinfo.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let mounts = lines.zip(1..).map(|(line, number)| {
            Mount::parse(line)
                .ok_or_else(|| io::Error::other(format!("line {number} of mountinfo is malformed")))
        });
        mounts.collect::<io::Result<_>>().map(Self::of)
    }

    pub fn of(mounts: Vec<Mount>) -> Self {
        let mut by_id = Vec::from_iter(mounts.iter().map(|mount| mount.id).zip(0..));
        by_id.sort_unstable();
        let mut by_mount_point = Vec::from_iter(0..mounts.len());
        by_mount_point.sort_unstable_by_key(|&index| (bytes_of(&mounts[index].mount_point), index));
        Self { mounts, by_id, by_mount_point }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter()
    }

    pub fn get(&self, id: u64) -> Option<&Mount> {
        let found = self.by_id.binary_search_by_key(&id, |&(id, _)| id).ok()?;
        Some(&self.mounts[self.by_id[found].1])
    }

    pub fn parent(&self, mount: &Mount) -> Option<&Mount> {
        self.get(mount.parent).filter(|parent| parent.id != mount.id)
    }

    /// The mounts that this one sits in, the nearest first.
    pub fn ancestors<'a>(&'a self, mount: &Mount) -> impl Iterator<Item = &'a Mount> + use<'a> {
        // Bounded, since a table read during changes could hold a cycle.
        std::iter::successors(self.parent(mount), |mount| self.parent(mount))
            .take(self.mounts.len())
    }

    pub fn children(&self, parent: u64) -> impl Iterator<Item = &Mount> {
        self.iter().filter(move |mount| mount.parent == parent && mount.id != parent)
    }

    /// Every mount at this mount point, hidden ones too.
    pub fn at(&self, mount_point: &Path) -> impl Iterator<Item = &Mount> + use<'_> {
        let compare =
            |&index: &usize| bytes_of(&self.mounts[index].mount_point).cmp(bytes_of(mount_point));
        let rest =
            &self.by_mount_point[self.by_mount_point.partition_point(|i| compare(i).is_lt())..];
        let count = rest.iter().take_while(|index| compare(index).is_eq()).count();
        rest[..count].iter().map(|&index| &self.mounts[index])
    }

    /// The mounts stacked at `mount_point` on `base`, from the bottom up.
    pub fn stack_on<'a>(&'a self, base: &'a Mount, mount_point: &Path) -> Vec<&'a Mount> {
        let by_parent: HashMap<_, _> =
            self.at(mount_point).filter(|m| m.id != m.parent).map(|m| (m.parent, m)).collect();
        let above = |below: &&Mount| by_parent.get(&below.id).copied();
        std::iter::successors(above(&base), above).take(by_parent.len()).collect()
    }

    /// The mount that a path without symlinks ends on.
    pub fn holding(&self, path: &Path) -> Option<&Mount> {
        let mut current = self.at("/".as_ref()).find(|mount| self.parent(mount).is_none())?;
        let steps: Vec<_> = path.ancestors().collect();
        // A lookup starts at the root mount, whatever has been mounted over it since.
        for step in steps.into_iter().rev().skip(1) {
            current = self.stack_on(current, step).pop().unwrap_or(current);
        }
        Some(current)
    }

    /// The mount on top at `path`, if that is a mount point.
    pub fn mounted_at(&self, path: &Path) -> Option<&Mount> {
        self.holding(path).filter(|mount| mount.mount_point == path)
    }

    pub fn locate(&self, path: &Path) -> Option<Location> {
        self.holding(path)?.location_of(path)
    }

    /// The directory that a mount covers.
    pub fn covered_by(&self, mount: &Mount) -> Option<Location> {
        self.parent(mount)?.location_of(&mount.mount_point)
    }

    /// The other paths that show what `mount` shows, those by way of the widest mount first.
    pub fn other_paths(&self, mount: &Mount) -> Vec<PathBuf> {
        let location = mount.shows();
        let mut paths: Vec<_> = (self.iter().filter(|other| other.id != mount.id))
            .filter_map(|other| Some((other, other.path_to(&location)?)))
            .filter(|(other, path)| self.holding(path).is_some_and(|top| top.id == other.id))
            .collect();
        paths.sort_by_key(|(other, _)| other.root.iter().count());
        paths.into_iter().map(|(_, path)| path).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDED: &str = "\
        21 1 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw\n\
        30 21 0:41 / /srv/a\\040b rw,nosuid shared:7 master:2 - fuse.bindfs /x rw,user_id=0\n\
        31 21 254:0 /data/conf//deleted /pods/sub ro - ext4 /dev/vda rw\n\
        32 30 0:42 / /srv/a\\040b rw - tmpfs  rw\n";

    #[test]
    fn a_path_ends_on_the_top_of_a_stack_and_a_bind_is_traced_to_its_source() {
        let table = MountTable::parse(RECORDED.as_bytes()).unwrap();
        assert_eq!(table.holding("/srv/a b/file".as_ref()).unwrap().id, 32);
        assert_eq!(table.holding("/srv/a".as_ref()).unwrap().id, 21);
        assert_eq!(table.other_paths(table.get(31).unwrap()), [Path::new("/data/conf")]);
        let fuse = table.get(30).unwrap();
        assert_eq!((fuse.peer_group, fuse.master, fuse.can_hang()), (Some(7), Some(2), true));
    }

    #[test]
    fn a_bind_from_below_an_nfs_mount_is_traced_to_its_own_directory() {
        let table = "21 1 254:0 / / rw - ext4 /dev/vda rw\n\
            40 21 0:50 / /mnt rw - nfs4 [fd00::1]:/export/ rw\n\
            41 21 0:50 / /pods/sub rw - nfs4 [fd00::1]:/export/a\\040b/logs rw\n";
        let table = MountTable::parse(table.as_bytes()).unwrap();
        let bind = table.get(41).unwrap();
        assert_eq!(table.other_paths(bind), [Path::new("/mnt/a b/logs")]);
        assert_eq!(table.locate("/mnt/a b/logs".as_ref()), Some(bind.shows()));
    }

    fn rounds() -> usize {
        std::env::var("FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap())
    }

    #[test]
    fn fuzz_a_mount_point_reads_back_whatever_its_name() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..rounds() {
            let bytes = *b" \t\n\\-:/0147a\xff";
            let name =
                Vec::from_iter((0..random.usize(..12)).map(|_| random.choice(bytes).unwrap()));
            let mut line = b"2 1 0:1 / /".to_vec();
            for &byte in &name {
                match byte {
                    b' ' | b'\t' | b'\n' | b'\\' => line.extend(format!("\\{byte:03o}").bytes()),
                    _ => line.push(byte),
                }
            }
            line.extend(b" rw - tmpfs - rw\n");
            let table = MountTable::parse(&line).unwrap();
            assert_eq!(table.get(2).unwrap().mount_point.as_os_str().as_bytes()[1..], name);
        }
    }

    #[test]
    fn fuzz_damage_is_named_by_its_line_or_leaves_the_other_lines_as_they_were() {
        let whole = MountTable::parse(RECORDED.as_bytes()).unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        let (mut read, mut refused) = (0, 0);
        for _ in 0..rounds() {
            let mut text = RECORDED.as_bytes().to_vec();
            for _ in 0..random.usize(..6) {
                let at = random.usize(..text.len());
                text[at] = random.choice(*b"0123 \n\\/-:\xff").unwrap();
            }
            let lines = Vec::from_iter(text.split(|&b| b == b'\n').filter(|line| !line.is_empty()));
            let as_recorded = |line: &[u8]| RECORDED.lines().position(|it| it.as_bytes() == line);
            match MountTable::parse(&text) {
                Err(error) => {
                    refused += 1;
                    let number: usize =
                        error.to_string().split(' ').nth(1).unwrap().parse().unwrap();
                    assert_eq!(as_recorded(lines[number - 1]), None, "{error}");
                }
                Ok(table) => {
                    read += 1;
                    assert_eq!(table.mounts.len(), lines.len());
                    for (mount, line) in table.iter().zip(lines) {
                        assert!(as_recorded(line).is_none_or(|at| *mount == whole.mounts[at]));
                        // These must end, even where the damage has made a cycle.
                        std::hint::black_box((
                            table.ancestors(mount).last(),
                            table.other_paths(mount),
                        ));
                    }
                }
            }
        }
        assert!(read > 0 && refused > 0);
    }
}
