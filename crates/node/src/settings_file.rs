//! Reads `node.toml`. A mistake in it must not cut containers off from their runtime.

use std::path::Path;

use mountwarden_linux::files::{self, Lifetime, Trust};
use mountwarden_policy::{MAX_FILE_BYTES, Problem, Settings, Source};

use crate::paths;
use crate::stored::{self, Damaged};

fn read(path: &Path) -> Result<Option<Source>, Problem> {
    let name = path.to_string_lossy().into_owned();
    match files::if_present(Trust::RootOnly.read(path, MAX_FILE_BYTES)) {
        Ok(bytes) => Ok(bytes.map(|bytes| Source { name, bytes })),
        Err(error) => Err(Problem::in_file(&name, error.to_string())),
    }
}

/// The file as it is written now.
pub fn parse(path: &Path) -> Result<Settings, Problem> {
    read(path)?.as_ref().map_or_else(|| Ok(Settings::default()), Settings::parse)
}

pub struct Loaded {
    pub settings: Settings,
    /// Set if the file is wrong: what is wrong, and what is used.
    pub stale: Option<String>,
    source: Option<Source>,
}

pub fn load() -> Loaded {
    let (problem, source) = match read(paths::NODE_SETTINGS.as_ref()) {
        Ok(None) => return Loaded { settings: Settings::default(), stale: None, source: None },
        Ok(Some(source)) => match Settings::parse(&source) {
            Ok(settings) => return Loaded { settings, stale: None, source: Some(source) },
            Err(problem) => (problem, Some(source)),
        },
        Err(problem) => (problem, None),
    };
    let (settings, which) = match last_valid().ok().flatten() {
        Some(settings) => (settings, "the last valid ones"),
        None => {
            (source.as_ref().map(Settings::salvage_runtimes).unwrap_or_default(), "the defaults")
        }
    };
    let stale = Some(format!("the node's settings are wrong: {problem}; going on with {which}"));
    Loaded { settings, stale, source }
}

/// The last valid settings, if there are any that this release can read.
pub(crate) fn last_valid() -> Result<Option<Settings>, Damaged> {
    let Ok(Some(copy)) = read(paths::LAST_VALID_SETTINGS.as_ref()) else { return Ok(None) };
    let bytes = stored::verified(&copy.bytes)?.to_vec();
    let is_unchecked = bytes.len() == copy.bytes.len();
    match Settings::parse(&Source { bytes, ..copy }) {
        Err(_) if is_unchecked => Err(Damaged),
        parsed => Ok(parsed.ok()),
    }
}

impl Loaded {
    /// Keeps valid settings for the day that the file is wrong. Best effort.
    pub fn remember(&self) {
        let copy = Path::new(paths::LAST_VALID_SETTINGS);
        let log_damage = |outcome| last_valid().map_err(|_| stored::log_damage(copy, outcome));
        match &self.source {
            _ if self.stale.is_some() => drop(log_damage("correct node.toml to mend it")),
            None => drop(std::fs::remove_file(copy)),
            Some(Source { bytes, .. }) => {
                let bytes = stored::with_checksum(bytes);
                if files::read_regular(copy, bytes.len()).ok().as_ref() != Some(&bytes) {
                    let _ = log_damage("it is copied anew");
                    let _ = files::make_dirs(paths::LIB_DIR, 0o755)
                        .and_then(|()| files::replace(copy, &bytes, 0o600, Lifetime::Durable));
                }
            }
        }
    }
}
