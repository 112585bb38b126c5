//! The last valid policy, which is also the cache of its compiled form.
//!
//! One file holds a line of JSON, the policy's files byte for byte, and then the compiled form.
//! The first two parts are format 1 and stay readable. The third belongs to the build that wrote
//! it, and is used only after the files have been compared in full, so it cannot be stale.
//! Each part has a checksum, so that the last two can stand in for each other.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use crc32fast::Hasher;
use mountwarden_linux::files::{self, Lifetime, Trust};
use mountwarden_policy::{
    Compiled, FINGERPRINT, Identity, Policy, Problem, Source, fits, language,
};
use serde::{Deserialize, Serialize};

use crate::stored::{self, Damaged};
use crate::{Event, Subject, paths, policy_files, snapshot};

const FORMAT: u32 = 1;
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    compiled_by: String,
    /// Each file's name and length.
    files: Vec<(String, usize)>,
    /// Their number, without which an earlier release cannot read the header.
    grants: usize,
    /// The CRC-32 of the files, and of the compiled form. An earlier release wrote none.
    crc32: Option<[u32; 2]>,
}

impl Header {
    fn is_ours(&self) -> bool {
        self.compiled_by == FINGERPRINT && self.crc32.is_some()
    }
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
        let stale = Some(format!("the policy is wrong: {problem}; going on with {which}"));
        InForce { policy, stale }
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
        files::lock_path(self.file.parent()?, LOCK_TIMEOUT).ok()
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
        let compiled = encode(policy)?;
        let text = Vec::from_iter(sources.iter().map(|source| &source.bytes[..])).concat();
        let header = serde_json::to_vec(&Header {
            format: FORMAT,
            compiled_by: FINGERPRINT.into(),
            files: sources.iter().map(|it| (it.name.clone(), it.bytes.len())).collect(),
            grants: policy.grants.len(),
            crc32: Some([crc32fast::hash(&text), crc32fast::hash(&compiled)]),
        })?;
        let bytes = [stored::with_checksum(&header), b"\n".into(), text, compiled].concat();
        files::make_dirs(self.file.parent().context("the store has no directory")?, 0o755)?;
        files::replace(self.file, &bytes, 0o600, Lifetime::Durable)
    }

    fn last_valid(&self) -> Result<Option<Policy>> {
        let read = |Parts { header, sources, compiled }| match compiled {
            Ok(compiled) if header.is_ours() => decode(&compiled, |_| true),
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
        let Some(bytes) = files::if_present(Trust::RootOnly.read(self.file, stored::MAX_BYTES))?
        else {
            return Ok(None);
        };
        let line = bytes.iter().position(|&byte| byte == b'\n').ok_or(Damaged)?;
        let header: Header = stored::parse(&bytes[..line])?;
        ensure!(header.format == FORMAT, "format {} is from a later release", header.format);

        let (mut rest, mut text) = (&bytes[line + 1..], Hasher::new());
        let sources = Option::<Vec<_>>::from_iter(header.files.iter().map(|(name, length)| {
            let bytes = rest.split_off(..*length).inspect(|bytes| text.update(bytes))?;
            Some(Source { name: name.clone(), bytes: bytes.into() })
        }));
        let holds = |part: usize, crc| header.crc32.is_none_or(|sums| sums[part] == crc);
        let is_whole = sources.is_some() && holds(1, crc32fast::hash(rest));
        Ok(Some(Parts {
            sources: sources.filter(|_| holds(0, text.finalize())).ok_or(Damaged),
            compiled: is_whole.then(|| rest.into()).ok_or(Damaged),
            header,
        }))
    }

    /// The stored policy, if this build compiled it from the files as they are now.
    fn cached(&self, identity: &Identity) -> Result<Policy> {
        let Parts { header, sources, compiled } = self.parts()?.context("nothing is stored")?;
        let paths = policy_files::list(self.config_dir, Trust::RootOnly)?;
        ensure!(header.is_ours() && sources? == policy_files::read(&paths, Trust::RootOnly)?);
        decode(&compiled?, |namespaces| match identity.namespace() {
            Some(own) => namespaces.split(' ').any(|pattern| fits(pattern, own)),
            None => namespaces.is_empty(),
        })
    }
}

/// The compiled form. Each grant follows its namespaces, so that most are never decoded.
fn encode(policy: &Policy) -> Result<Vec<u8>> {
    let mut grants = Vec::new();
    for grant in &policy.grants {
        let namespaces = Vec::from_iter(grant.value.matches.namespace_patterns());
        grants.push((namespaces.join(" "), postcard::to_stdvec(grant)?));
    }
    Ok(postcard::to_stdvec(&(Policy { grants: Vec::new(), ..policy.clone() }, grants))?)
}

/// Reads the compiled form, with the grants whose namespaces are wanted.
fn decode(compiled: &[u8], is_wanted: impl Fn(&str) -> bool) -> Result<Policy> {
    let (mut policy, grants): (Policy, Vec<(&str, &[u8])>) = postcard::from_bytes(compiled)?;
    for (_, grant) in grants.into_iter().filter(|(namespaces, _)| is_wanted(namespaces)) {
        policy.grants.push(postcard::from_bytes(grant)?);
    }
    Ok(policy)
}
