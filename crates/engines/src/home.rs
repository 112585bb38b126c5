//! Where the programs are installed. Engines name only what is in there, so that removing a package
//! takes nothing from under them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mountwarden_policy::clean;
use serde::{Deserialize, Serialize};

/// As the files in `config/` spell it.
pub const DEFAULT_PREFIX: &str = "/opt/mountwarden";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Home {
    pub prefix: PathBuf,
    /// Earlier ones, which pods may still name. They hold links to this one.
    pub former: BTreeSet<PathBuf>,
}

impl Default for Home {
    fn default() -> Self {
        Self { prefix: DEFAULT_PREFIX.into(), former: BTreeSet::new() }
    }
}

impl Home {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn bin(&self) -> PathBuf {
        self.prefix.join("bin")
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.bin().join(name)
    }

    /// The present one first.
    pub fn prefixes(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.prefix).chain(&self.former)
    }

    /// A text from `config/`, for this prefix.
    pub fn relocate(&self, text: &str) -> String {
        text.replace(DEFAULT_PREFIX, &self.prefix.to_string_lossy())
    }

    /// Whether the text names a file of ours. A prefix may hold other things too.
    pub fn is_named_in(&self, text: &str) -> bool {
        let names = |prefix: &PathBuf, ours| text.contains(&*prefix.join(ours).to_string_lossy());
        let ours = ["bin/mountwarden", "hooks.d", "base-runtime-spec.json"];
        self.prefixes().any(|prefix| ours.iter().any(|ours| names(prefix, ours)))
    }

    /// Changes the prefix. `is_in_use` keeps the present prefix as a former one.
    pub fn move_to(&mut self, prefix: &Path, is_in_use: bool) {
        let old = std::mem::replace(&mut self.prefix, prefix.into());
        self.former.extend(is_in_use.then_some(old));
        self.former.remove(prefix);
    }
}

/// Parses a prefix. It goes into JSON, unit files and a shell script as it is.
pub fn parse_prefix(text: &str) -> Result<PathBuf, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+".contains(c);
    if !text.starts_with('/') || !text.chars().all(is_plain) {
        return Err("expected an absolute path of letters, digits and / . _ - +".into());
    }
    let prefix = clean(text);
    if ["/", "/usr"].map(Path::new).contains(&&*prefix) {
        return Err("its bin belongs to the system's packages; name a directory of its own".into());
    }
    Ok(prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_cleaned_and_one_that_would_need_quoting_is_refused() {
        assert_eq!(parse_prefix("/srv//a/../mw/").unwrap().as_os_str(), "/srv/mw");
        for wrong in ["", "srv", "/a b", "/a\"b", "/a%n", "/$a", "/", "/usr/", "/usr/lib/.."] {
            assert!(parse_prefix(wrong).is_err(), "{wrong}");
        }
    }
}
