//! The wildcards in the `imports` of containerd's config.

use std::path::{Path, PathBuf};

use glob::{Pattern, PatternError};

/// The paths that an import stands for. As in containerd, it is a pattern only if it has a `*`.
pub fn expand(
    import: &Path,
    children: &mut dyn FnMut(&Path) -> Vec<PathBuf>,
) -> Result<Vec<PathBuf>, PatternError> {
    let has_wildcard = import.to_string_lossy().contains('*');
    let (true, Some(parent), Some(name)) = (has_wildcard, import.parent(), import.file_name())
    else {
        return Ok(vec![import.into()]);
    };
    let name = Pattern::new(&name.to_string_lossy())?;
    let fits =
        |path: &PathBuf| name.matches(&path.file_name().unwrap_or_default().to_string_lossy());
    Ok(expand(parent, children)?.iter().flat_map(|dir| children(dir)).filter(fits).collect())
}
