//! The policy's wildcards, and paths compared without touching a file system.

use std::path::{Component, Path, PathBuf};

pub const NAMESPACE_PLACEHOLDER: &str = "{namespace}";

/// Whether `text` fits `pattern`, in which `*` stands for any run of bytes.
pub fn fits(pattern: impl AsRef<[u8]>, text: impl AsRef<[u8]>) -> bool {
    let (pattern, text) = (pattern.as_ref(), text.as_ref());
    if !pattern.contains(&b'*') {
        return pattern == text;
    }
    let mut pieces = pattern.split(|&byte| byte == b'*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    pieces
        .filter(|piece| !piece.is_empty())
        .fold(middle, |rest, piece| {
            let at = rest?.windows(piece.len()).position(|window| window == piece)?;
            Some(&rest?[at + piece.len()..])
        })
        .is_some()
}

/// What is left of `path` below a pattern whose `*` stops at a slash.
pub fn beneath<'a>(pattern: &Path, path: &'a Path) -> Option<&'a Path> {
    let mut rest = path.iter();
    pattern
        .iter()
        .all(|wanted| {
            rest.next().is_some_and(|got| fits(wanted.as_encoded_bytes(), got.as_encoded_bytes()))
        })
        .then_some(rest.as_path())
}

/// Whether the pattern names `path` itself, not a directory above it.
pub fn names(pattern: &Path, path: &Path) -> bool {
    beneath(pattern, path).is_some_and(|rest| rest.as_os_str().is_empty())
}

/// A path's names, for matching by slice. The first is `/`, and one that is no text is empty.
pub(crate) fn components(path: &Path) -> Vec<&str> {
    path.iter().map(|name| name.to_str().unwrap_or_default()).collect()
}

/// Fills in `{namespace}`. `None` where there is no namespace that Kubernetes could have made.
pub fn for_namespace(pattern: &str, namespace: Option<&str>) -> Option<PathBuf> {
    if !pattern.contains(NAMESPACE_PLACEHOLDER) {
        return Some(pattern.into());
    }
    let is_label = |name: &&str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    Some(pattern.replace(NAMESPACE_PLACEHOLDER, namespace.filter(is_label)?).into())
}

/// A sysctl's name with dots. Runtimes turn those into slashes, so both spellings name one file.
pub fn dotted(name: &str) -> String {
    name.replace('/', ".")
}

/// The absolute path with `.`, `..` and spare slashes worked out by their spelling alone.
pub fn clean(path: impl AsRef<Path>) -> PathBuf {
    let mut cleaned = PathBuf::with_capacity(path.as_ref().as_os_str().len() + 1);
    cleaned.push("/");
    for component in path.as_ref().components() {
        match component {
            Component::Normal(name) => cleaned.push(name),
            Component::ParentDir => drop(cleaned.pop()),
            _ => {}
        }
    }
    cleaned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run() {
        for (pattern, text, expected) in [
            ("media-*", "media-", true),
            ("media-*", "media", false),
            ("a*a", "a", false),
            ("*a*b*", "xaxb", true),
            ("*a*b*", "xbxa", false),
            ("media", "media-1", false),
        ] {
            assert_eq!(fits(pattern, text), expected, "{pattern} against {text}");
        }
    }

    #[test]
    fn a_path_covers_what_is_beneath_it_and_not_its_neighbours() {
        let below = |pattern, path| beneath(Path::new(pattern), Path::new(path));
        assert_eq!(below("/data", "/data/a/b"), Some(Path::new("a/b")));
        assert_eq!(below("/data", "/database"), None);
        assert_eq!(below("/srv/*/logs", "/srv/a/b/logs"), None);
    }

    #[test]
    fn a_namespace_cannot_smuggle_a_wildcard_into_a_path() {
        assert_eq!(for_namespace("/v/{namespace}", Some("*")), None);
        assert_eq!(for_namespace("/v/{namespace}", Some("a-1")), Some("/v/a-1".into()));
    }
}
