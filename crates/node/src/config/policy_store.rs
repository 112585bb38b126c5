//! The last valid policy, which is also the cache of its compiled form.
//!
//! One file holds a line of JSON, the policy's files byte for byte, and then the compiled form.
//! The first two parts are format 1 and stay readable. The third belongs to the build that wrote
//! it, and is used only after the files have been compared in full, so it cannot be stale.
//! Each part has a checksum, so that the last two can stand in for each other.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use crc32fast::Hasher;
use mountwarden_linux::files::{self, Lifetime, Trust};
use mountwarden_policy::language::{self, Compiled, Problem, Source};
use mountwarden_policy::pattern::fits;
use mountwarden_policy::{FINGERPRINT, Identity, Policy};
use serde::{Deserialize, Serialize};

use crate::config::policy_files;
use crate::config::snapshot::snapshot;
use crate::paths;
use crate::report::journal::{Event, Subject};
use crate::state::stored::{self, Damaged};

const FORMAT: u32 = 1;
const CHUNK: usize = 8 << 10;
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    compiled_by: String,
    /// Each file's name and length.
    files: Vec<(String, u64)>,
    grants: usize,
    /// The CRC-32 of the files, and of the compiled form. An earlier release wrote none.
    crc32: Option<[u32; 2]>,
}

/// The whole stored file. A part that is damaged is an error.
struct Parts {
    header: Header,
    sources: Result<Vec<Source>, Damaged>,
    compiled: Result<Vec<u8>, Damaged>,
}

pub struct Store<'a> {
    pub config_dir: &'a Path,
    pub file: &'a Path,
}

pub struct InForce {
    pub policy: Policy,
    /// Set if the files are wrong and `policy` is an older one: what is wrong, and what is used.
    pub stale: Option<String>,
}

impl Store<'_> {
    pub fn of_node() -> Self {
        Self { config_dir: paths::CONFIG_DIR.as_ref(), file: paths::LAST_VALID_POLICY.as_ref() }
    }

    /// The policy in force. It may leave out the grants that cannot match `identity`.
    pub fn load(&self, identity: &Identity) -> InForce {
        if let Ok(policy) = self.cached(identity) {
            return InForce { policy, stale: None };
        }
        // Of many starts that find a change, one stores and logs it.
        let _lock = self.lock();
        if let Ok(policy) = self.cached(identity) {
            return InForce { policy, stale: None };
        }
        let is_damaged = self.is_damaged();
        let problems = match self.compile() {
            Ok((sources, Compiled { policy, .. })) => {
                // A full or read-only disk costs the cache, never the verdict.
                let _ = self.save(&sources, &policy);
                if is_damaged {
                    stored::log_damage(self.file, "the policy was compiled anew from its files");
                }
                return InForce { policy, stale: None };
            }
            Err(problems) => problems,
        };
        let (policy, which) = match self.last_valid() {
            Ok(Some(policy)) => (policy, "the last valid one".to_owned()),
            Ok(None) => (Policy::builtin(), "the built-in one".to_owned()),
            Err(error) => (Policy::builtin(), format!("the built-in one ({error:#})")),
        };
        if is_damaged {
            stored::log_damage(self.file, "it is written anew once the policy is right");
        }
        let problem = problems.first().map(Problem::to_string).unwrap_or_default();
        InForce {
            policy,
            stale: Some(format!("the policy is wrong: {problem}; going on with {which}")),
        }
    }

    /// The policy in force with all of its grants, and its files.
    pub fn in_force(&self) -> (Vec<Source>, Policy) {
        let stored = || Some((self.stored_sources().ok()??, self.last_valid().ok()??));
        let compiled = || self.compile().ok().map(|(sources, it)| (sources, it.policy));
        let current = self.cached(&Identity::Standalone).ok().and_then(|_| stored());
        current.or_else(compiled).or_else(stored).unwrap_or_else(|| (Vec::new(), Policy::builtin()))
    }

    /// Takes the lock, for which a start that finds the files changed waits a moment.
    pub fn lock(&self) -> Option<File> {
        let dir = File::open(self.file.parent()?).ok()?;
        files::lock(&dir, LOCK_TIMEOUT).ok().map(|()| dir)
    }

    /// The policy as its files are written now.
    pub fn compile(&self) -> Result<(Vec<Source>, Compiled), Vec<Problem>> {
        let sources = snapshot(self.config_dir).map_err(|problem| vec![problem])?;
        let compiled = self.compile_successor(&sources)?;
        Ok((sources, compiled))
    }

    /// Compiles new files. An empty one is valid, but one that has become empty is a failed write.
    pub fn compile_successor(&self, sources: &[Source]) -> Result<Compiled, Vec<Problem>> {
        let mut emptied = Vec::from_iter(sources.iter().filter(|source| source.is_blank()));
        if !emptied.is_empty() {
            let stored = self.stored_sources().ok().flatten().unwrap_or_default();
            emptied.retain(|new| stored.iter().any(|old| old.name == new.name && !old.is_blank()));
        }
        const ADVICE: &str = "the file has become empty; restore it, or remove it if you mean that";
        match emptied[..] {
            [] => language::compile(sources),
            _ => Err(emptied.iter().map(|source| Problem::in_file(&source.name, ADVICE)).collect()),
        }
    }

    pub fn save(&self, sources: &[Source], policy: &Policy) -> Result<()> {
        if self.file == Self::of_node().file
            && let Ok(Some(previous)) = self.last_valid()
        {
            for change in policy.changes_since(&previous) {
                Subject::default().log(Event::POLICY_CHANGED, change);
            }
        }
        let mut compiled = Vec::new();
        let rest = Policy { grants: Vec::new(), ..policy.clone() };
        push_frame(&mut compiled, &postcard::to_stdvec(&rest)?);
        // Each grant follows its namespaces, so that most are skipped without being decoded.
        for grant in &policy.grants {
            let namespaces = Vec::from_iter(grant.value.matches.namespace_patterns());
            push_frame(&mut compiled, namespaces.join(" ").as_bytes());
            push_frame(&mut compiled, &postcard::to_stdvec(grant)?);
        }
        let text = Vec::from_iter(sources.iter().map(|source| &source.bytes[..])).concat();
        let header = serde_json::to_vec(&Header {
            format: FORMAT,
            compiled_by: FINGERPRINT.into(),
            files: sources.iter().map(|it| (it.name.clone(), it.bytes.len() as u64)).collect(),
            grants: policy.grants.len(),
            crc32: Some([crc32fast::hash(&text), crc32fast::hash(&compiled)]),
        })?;
        let bytes = [stored::with_checksum(&header), b"\n".into(), text, compiled].concat();
        files::make_dirs(self.file.parent().context("the store has no directory")?, 0o755)?;
        files::replace(self.file, &bytes, 0o600, Lifetime::Durable)
    }

    fn last_valid(&self) -> Result<Option<Policy>> {
        let read = |Parts { header, sources, compiled }| match compiled {
            Ok(compiled) if header.compiled_by == FINGERPRINT && header.crc32.is_some() => {
                decode(&mut &compiled[..], header.grants, |_| true)
            }
            _ => match language::compile(&sources?) {
                Ok(compiled) => Ok(compiled.policy),
                Err(mut problems) => Err(anyhow!(problems.swap_remove(0))),
            },
        };
        let policy = self.parts().and_then(|parts| parts.map(read).transpose());
        policy.with_context(|| format!("reading {}", self.file.display()))
    }

    /// The files of the last valid policy.
    pub fn stored_sources(&self) -> Result<Option<Vec<Source>>> {
        Ok(self.parts()?.map(|parts| parts.sources).transpose()?)
    }

    pub fn is_damaged(&self) -> bool {
        match self.parts() {
            Ok(parts) => parts.is_some_and(|it| it.sources.is_err() || it.compiled.is_err()),
            Err(error) => error.is::<Damaged>(),
        }
    }

    fn parts(&self) -> Result<Option<Parts>> {
        let Some((header, mut stored)) = self.open()? else { return Ok(None) };
        let (mut sources, mut text, mut compiled) = (Vec::new(), Hasher::new(), Vec::new());
        let mut is_whole = true;
        for (name, length) in &header.files {
            let mut bytes = Vec::new();
            is_whole &= (&mut stored).take(*length).read_to_end(&mut bytes)? as u64 == *length;
            text.update(&bytes);
            sources.push(Source { name: name.clone(), bytes });
        }
        stored.read_to_end(&mut compiled)?;
        let holds = |part: usize, crc| is_whole && header.crc32.is_none_or(|it| it[part] == crc);
        Ok(Some(Parts {
            sources: holds(0, text.finalize()).then_some(sources).ok_or(Damaged),
            compiled: holds(1, crc32fast::hash(&compiled)).then_some(compiled).ok_or(Damaged),
            header,
        }))
    }

    fn open(&self) -> Result<Option<(Header, BufReader<File>)>> {
        let Some((file, _)) = files::if_present(Trust::RootOnly.open(self.file))? else {
            return Ok(None);
        };
        let mut stored = BufReader::with_capacity(CHUNK, file);
        let mut line = Vec::new();
        (&mut stored).take(1 << 20).read_until(b'\n', &mut line)?;
        let header: Header = stored::parse(line.strip_suffix(b"\n").ok_or(Damaged)?)?;
        ensure!(header.format == FORMAT, "format {} is from a later release", header.format);
        Ok(Some((header, stored)))
    }

    /// Streams through small buffers: on this path, fresh memory costs more than reading.
    fn cached(&self, identity: &Identity) -> Result<Policy> {
        let (header, mut stored) = self.open()?.context("nothing is stored")?;
        let paths = policy_files::list(self.config_dir, Trust::RootOnly)?;
        ensure!(header.compiled_by == FINGERPRINT && paths.len() == header.files.len());
        for (path, (name, length)) in paths.iter().zip(&header.files) {
            let (file, metadata) = Trust::RootOnly.open(path)?;
            ensure!(path.as_os_str() == name.as_str() && metadata.len() == *length);
            ensure!(same_bytes(file, &mut stored, *length)?);
        }
        let is_wanted = |namespaces: &[u8]| match identity.namespace() {
            Some(own) => namespaces.split(|&byte| byte == b' ').any(|pattern| fits(pattern, own)),
            None => namespaces.is_empty(),
        };
        let mut compiled = BufReader::with_capacity(CHUNK, Hashing(stored, Hasher::new()));
        let policy = decode(&mut compiled, header.grants, is_wanted)?;
        ensure!(compiled.fill_buf()?.is_empty());
        let crc = compiled.into_inner().1.finalize();
        ensure!(header.crc32.is_some_and(|[_, expected]| crc == expected));
        Ok(policy)
    }
}

/// A reader that adds all that it reads to a checksum.
struct Hashing<R>(R, Hasher);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.update(&buffer[..count]))
    }
}

/// Reads the compiled form, with the grants whose namespaces are wanted.
fn decode(
    stored: &mut impl Read,
    grants: usize,
    is_wanted: impl Fn(&[u8]) -> bool,
) -> Result<Policy> {
    let mut frame = Vec::new();
    let mut policy: Policy = postcard::from_bytes(read_frame(stored, &mut frame)?)?;
    for _ in 0..grants {
        let is_wanted = is_wanted(read_frame(stored, &mut frame)?);
        let grant = read_frame(stored, &mut frame)?;
        if is_wanted {
            policy.grants.push(postcard::from_bytes(grant)?);
        }
    }
    Ok(policy)
}

fn same_bytes(mut file: File, stored: &mut BufReader<File>, length: u64) -> io::Result<bool> {
    let mut buffer = [0; CHUNK];
    let mut left = length as usize;
    while left > 0 {
        let ours = stored.fill_buf()?;
        let count = ours.len().min(left);
        file.read_exact(&mut buffer[..count])?;
        if count == 0 || buffer[..count] != ours[..count] {
            return Ok(false);
        }
        stored.consume(count);
        left -= count;
    }
    Ok(file.seek(SeekFrom::End(0))? == length)
}

fn push_frame(bytes: &mut Vec<u8>, frame: &[u8]) {
    bytes.extend((frame.len() as u32).to_le_bytes());
    bytes.extend(frame);
}

fn read_frame<'a>(stored: &mut impl Read, frame: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    let mut length = [0; 4];
    stored.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    ensure!(length <= 16 << 20);
    frame.resize(length, 0);
    stored.read_exact(frame)?;
    Ok(frame)
}
