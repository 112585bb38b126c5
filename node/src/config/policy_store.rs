//! The last valid policy, which is also the cache of its compiled form.
//!
//! One file holds a line of JSON, the policy's files byte for byte, and then the compiled form.
//! The first two parts are format 1 and stay readable. The third belongs to the build that wrote
//! it, and is used only after the files have been compared in full, so it cannot be stale.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use mountwarden_linux::files::{self, Lifetime, Trust};
use mountwarden_policy::language::{self, Compiled, Problem, Source};
use mountwarden_policy::pattern::fits;
use mountwarden_policy::{FINGERPRINT, Identity, Policy};
use serde::{Deserialize, Serialize};

use crate::config::policy_files;
use crate::paths;
use crate::report::journal::{Event, Subject};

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
        let problems = match self.compile() {
            Ok((sources, Compiled { policy, .. })) => {
                // A full or read-only disk costs the cache, never the verdict.
                let _ = self.save(&sources, &policy);
                return InForce { policy, stale: None };
            }
            Err(problems) => problems,
        };
        let (policy, which) = match self.last_valid() {
            Ok(Some(policy)) => (policy, "the last valid one".to_owned()),
            Ok(None) => (Policy::builtin(), "the built-in one".to_owned()),
            Err(error) => (Policy::builtin(), format!("the built-in one ({error:#})")),
        };
        let problem = problems.first().map(Problem::to_string).unwrap_or_default();
        InForce {
            policy,
            stale: Some(format!("the policy is wrong: {problem}; going on with {which}")),
        }
    }

    /// While it is held, a start that finds the files changed waits a moment before it reads them.
    pub fn lock(&self) -> Option<File> {
        let dir = File::open(self.file.parent()?).ok()?;
        files::lock(&dir, LOCK_TIMEOUT).ok().map(|()| dir)
    }

    /// The policy as its files are written now.
    pub fn compile(&self) -> Result<(Vec<Source>, Compiled), Vec<Problem>> {
        let sources = policy_files::snapshot(self.config_dir).map_err(|problem| vec![problem])?;
        let compiled = self.compile_successor(&sources)?;
        Ok((sources, compiled))
    }

    /// An empty file is a valid policy, but one that has become empty is a failed write.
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
            && let Ok(Some(previous)) =
                self.last_compiled().map(Some).or_else(|_| self.last_valid())
        {
            for change in policy.changes_since(&previous) {
                Subject::default().log(Event::POLICY_CHANGED, change);
            }
        }
        let mut bytes = serde_json::to_vec(&Header {
            format: FORMAT,
            compiled_by: FINGERPRINT.into(),
            files: sources
                .iter()
                .map(|file| (file.name.clone(), file.bytes.len() as u64))
                .collect(),
            grants: policy.grants.len(),
        })?;
        bytes.push(b'\n');
        sources.iter().for_each(|source| bytes.extend(&source.bytes));
        let rest = Policy { grants: Vec::new(), ..policy.clone() };
        push_frame(&mut bytes, &postcard::to_stdvec(&rest)?);
        // Each grant follows its namespaces, so that most are skipped without being decoded.
        for grant in &policy.grants {
            let namespaces = Vec::from_iter(grant.value.matches.namespace_patterns());
            push_frame(&mut bytes, namespaces.join(" ").as_bytes());
            push_frame(&mut bytes, &postcard::to_stdvec(grant)?);
        }
        files::make_dirs(self.file.parent().context("the store has no directory")?, 0o755)?;
        files::replace(self.file, &bytes, 0o600, Lifetime::Durable)
    }

    pub fn last_valid(&self) -> Result<Option<Policy>> {
        let read = || {
            let Some(sources) = self.stored_sources()? else { return Ok(None) };
            let compiled =
                language::compile(&sources).map_err(|mut all| anyhow!(all.swap_remove(0)))?;
            anyhow::Ok(Some(compiled.policy))
        };
        read().with_context(|| format!("reading {}", self.file.display()))
    }

    /// The files of the last valid policy.
    pub fn stored_sources(&self) -> Result<Option<Vec<Source>>> {
        let Some((header, mut stored)) = self.open()? else { return Ok(None) };
        let read_source = |(name, length): (String, u64)| {
            let mut bytes = Vec::new();
            (&mut stored).take(length).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 == length, "it is cut short");
            Ok(Source { name, bytes })
        };
        header.files.into_iter().map(read_source).collect::<Result<_>>().map(Some)
    }

    fn open(&self) -> Result<Option<(Header, BufReader<File>)>> {
        let Some((file, _)) = files::if_present(Trust::RootOnly.open(self.file))? else {
            return Ok(None);
        };
        let mut stored = BufReader::with_capacity(CHUNK, file);
        let mut line = Vec::new();
        (&mut stored).take(1 << 20).read_until(b'\n', &mut line)?;
        let header: Header = serde_json::from_slice(&line)?;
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
        decode(&mut stored, header.grants, |namespaces| match identity.namespace() {
            Some(own) => namespaces.split(|&byte| byte == b' ').any(|pattern| fits(pattern, own)),
            None => namespaces.is_empty(),
        })
    }

    /// The last valid policy, if this build stored it and so need not compile it again.
    fn last_compiled(&self) -> Result<Policy> {
        let (header, mut stored) = self.open()?.context("nothing is stored")?;
        ensure!(header.compiled_by == FINGERPRINT);
        for (_, length) in header.files {
            stored.seek_relative(length.try_into()?)?;
        }
        decode(&mut stored, header.grants, |_| true)
    }
}

/// Reads the compiled form, with the grants whose namespaces are wanted.
fn decode(
    stored: &mut BufReader<File>,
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
