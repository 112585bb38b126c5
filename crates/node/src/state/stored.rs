//! Writes our own files with a checksum, and tells damage when it reads them.
//!
//! The CRC-32 comes first, as 32 blanks: a tab for each bit that is set, a space for the others.
//! JSON and TOML pass over blanks, so every release reads these files, whether they hold a struct,
//! a map or a list. A file that starts otherwise is from a release that wrote no checksum.

use std::path::Path;

use anyhow::{Context, Result, bail};
use mountwarden_linux::files::{self, Lifetime, Trust, if_present};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Event, Subject};

const BLANKS: usize = 32;
pub(crate) const MAX_BYTES: usize = 64 << 20;

/// The error for a file that is not as it was written. An I/O error or a later format is another.
#[derive(Debug, thiserror::Error)]
#[error("it is damaged")]
pub struct Damaged;

fn checksum(content: &[u8]) -> [u8; BLANKS] {
    let crc = crc32fast::hash(content);
    std::array::from_fn(|bit| if crc >> bit & 1 == 1 { b'\t' } else { b' ' })
}

pub fn with_checksum(content: &[u8]) -> Vec<u8> {
    [&checksum(content), content].concat()
}

/// The content of a file, which must match its checksum if it has one.
pub fn verified(bytes: &[u8]) -> Result<&[u8], Damaged> {
    let (sum, content) = bytes.split_at(bytes.len().min(BLANKS));
    // A few wrong bytes must not make a checksum pass for none.
    let blanks = sum.iter().filter(|byte| b" \t".contains(byte)).count();
    match blanks * 4 >= sum.len() * 3 {
        true if sum == checksum(content) => Ok(content),
        true => Err(Damaged),
        false => Ok(bytes),
    }
}

/// Parses a file's JSON. The caller checks its `format`, unless that is why it cannot be parsed.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let json = verified(bytes)?;
    serde_json::from_slice(json).or_else(|error| match serde_json::from_slice(json) {
        Ok(Versioned { format: format @ 2.. }) => bail!("format {format} is from a later release"),
        _ if json.len() < bytes.len() => Err(error).context("it is from a later release"),
        _ => Err(Damaged.into()),
    })
}

/// Replaces `path` with `value` as JSON, for root alone.
pub fn write(path: &Path, value: &impl Serialize, lifetime: Lifetime) -> Result<()> {
    let json = serde_json::to_vec(value).with_context(|| format!("writing {}", path.display()))?;
    files::replace(path, &with_checksum(&json), 0o600, lifetime)
}

/// Reads what [`write`] wrote. `None` if there is no such file.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read =
        || if_present(Trust::RootOnly.read(path, MAX_BYTES))?.map(|it| parse(&it)).transpose();
    read().with_context(|| format!("reading {}", path.display()))
}

/// [`read`] for a file that can be done without: a damaged one is logged and removed.
pub fn read_or_discard<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match read(path) {
        Err(error) if error.is::<Damaged>() => {
            log_damage(path, "going on without it");
            let _ = std::fs::remove_file(path);
            Ok(None)
        }
        other => other,
    }
}

/// Tells the journal of a damaged file, and of what is done about it.
pub fn log_damage(path: &Path, outcome: &str) {
    Subject::default().log(Event::DAMAGED, format!("{} is damaged; {outcome}", path.display()));
}
