//! Fingerprints the sources, so that a policy compiled by another build is never trusted.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

fn absorb(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let mut children: Vec<_> =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    children.sort();
    children.iter().try_for_each(|child| absorb(child, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for input in ["src", "../../config/builtin-policy.toml"] {
        println!("cargo::rerun-if-changed={input}");
        absorb(Path::new(input), &mut hasher)?;
    }
    println!("cargo::rustc-env=POLICY_FINGERPRINT={:016x}", hasher.finish());
    Ok(())
}
