//! What `check` and `policy suggest` read: manifests and specs, in files, directories or a pipe.

mod form;
mod spec;

use std::fs::File;
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use form::Form;
use mountwarden_console::options::keyword;
use mountwarden_files as files;
use mountwarden_manifest::Inventory;
use mountwarden_policy::{Engine, Settings, printable, quoted};
use mountwarden_sources::bundle::CONFIG_NAME;
pub use spec::Spec;

#[derive(clap::Args)]
pub struct Reading {
    /// The namespace of the objects that name none
    #[arg(long, short, value_name = "NS", default_value = "default")]
    namespace: String,
    /// In a spec, count only this engine's identity annotations
    #[arg(long, value_parser = keyword::<Engine>())]
    engine: Option<Engine>,
}

pub struct Read {
    pub inventory: Inventory,
    /// Each makes the input bad.
    pub errors: Vec<String>,
    /// What was passed over, and may have been meant.
    pub notes: Vec<String>,
}

impl Reading {
    /// A spec stands alone, and goes to `found` at once. Manifests refer to each other.
    pub fn all(
        &self,
        paths: &[PathBuf],
        settings: &Settings,
        found: &mut dyn FnMut(&Path, Spec) -> Result<()>,
    ) -> Result<Read> {
        let mut inventory = Inventory::new(&self.namespace);
        let (mut errors, mut notes, mut without_workload) = (Vec::new(), Vec::new(), Vec::new());
        for path in paths {
            let (workloads, skipped) = (inventory.workloads.len(), inventory.skipped);
            match self.one(path, settings, &mut inventory) {
                Ok(Some(spec)) => found(path, spec)?,
                Err(error) => errors.push(format!("{error:#}")),
                Ok(None)
                    if inventory.workloads.len() > workloads || !inventory.errors.is_empty() => {}
                Ok(None) if inventory.skipped > skipped => without_workload.push(path),
                Ok(None) => errors.push(format!(
                    "{} holds no workload, and no other Kubernetes object",
                    described(path)
                )),
            }
            errors.extend(inventory.errors.drain(..).map(|error| error.to_string()));
        }
        let remarks = if inventory.workloads.is_empty() { &mut errors } else { &mut notes };
        remarks.extend(
            without_workload.iter().map(|it| format!("{} holds no workload", described(it))),
        );
        let unjudged = inventory.unjudged.iter();
        notes.extend(
            unjudged.map(|it| printable(&format!("{}:{}: {}", it.file, it.line, it.message))),
        );
        Ok(Read { inventory, errors, notes })
    }

    fn one(
        &self,
        path: &Path,
        settings: &Settings,
        inventory: &mut Inventory,
    ) -> Result<Option<Spec>> {
        let config = path.join(CONFIG_NAME);
        let is_dir = path != Path::new("-") && path.is_dir();
        if is_dir && !is_bundle(&config) {
            let mut manifests = Vec::new();
            find_manifests(path, &mut manifests)?;
            manifests.retain(|file| *file != config);
            for file in &manifests {
                add_manifests(file, Opened::new(file)?, inventory)?;
            }
            if !manifests.is_empty() {
                return Ok(None);
            }
            let (dir, file) = (quoted(path), quoted(&config));
            ensure!(config.exists(), "{dir} holds no manifest, and there is no {file}");
        }
        let path = if is_dir { &config } else { path };
        let opened = Opened::new(path)?;
        match form::of(path, &opened.head) {
            Form::Spec => Spec::parse(path, opened.head, self.engine, settings).map(Some),
            Form::Manifests => add_manifests(path, opened, inventory).map(|()| None),
        }
    }
}

/// A file, read as far as a spec may go.
struct Opened {
    head: Vec<u8>,
    rest: Box<dyn io::Read>,
    /// 0 for a pipe.
    length: u64,
}

impl Opened {
    fn new(path: &Path) -> Result<Self> {
        let open = || {
            let (mut rest, length): (Box<dyn io::Read>, _) = match path == Path::new("-") {
                true => (Box::new(io::stdin()), 0),
                false => (Box::new(File::open(path)?), path.metadata()?.len()),
            };
            let head = files::read_past(&mut rest, length, mountwarden_policy::spec::MAX_BYTES)?;
            io::Result::Ok(Self { head, rest, length })
        };
        open().with_context(|| format!("cannot read {}", described(path)))
    }
}

fn add_manifests(path: &Path, opened: Opened, inventory: &mut Inventory) -> Result<()> {
    const MOST: u64 = mountwarden_manifest::MAX_BYTES as u64;
    let Opened { head: mut bytes, rest, length } = opened;
    let read = || {
        ensure!(length <= MOST, "it is past the limit of {} GiB", MOST >> 30);
        // A terminal would wait for a second end of input.
        if bytes.len() > mountwarden_policy::spec::MAX_BYTES {
            bytes.try_reserve_exact((length as usize).saturating_sub(bytes.len()))?;
            rest.take(MOST + 1 - bytes.len() as u64).read_to_end(&mut bytes)?;
        }
        Ok(())
    };
    read().with_context(|| format!("cannot read {}", described(path)))?;
    inventory.read(&path.to_string_lossy(), &bytes);
    Ok(())
}

fn described(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { quoted(path) }
}

/// Whether `config` is a bundle's. A directory of manifests may have an application's own.
fn is_bundle(config: &Path) -> bool {
    config.with_file_name("rootfs").is_dir()
        || Opened::new(config).is_ok_and(|it| form::by_keys(&it.head) == Some(Form::Spec))
}

/// Finds them at any depth, in order of name. Hidden names and links to directories are skipped.
fn find_manifests(dir: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    let entries = dir.read_dir().and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let mut entries = entries.with_context(|| format!("cannot read {}", quoted(dir)))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        if entry.file_type()?.is_dir() {
            find_manifests(&path, found)?;
        } else if ["yaml", "yml", "json"].iter().any(|it| extension.eq_ignore_ascii_case(it))
            // A pipe would hang. A broken link is reported when it is opened.
            && path.metadata().ok().is_none_or(|file| file.is_file())
        {
            found.push(path);
        }
    }
    Ok(())
}
