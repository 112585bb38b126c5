//! Whether SELinux lets an engine run mountwarden. If it does not, no container would start. The
//! kernel is asked, so that this holds for any policy.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mountwarden_engines::{Daemon, Sysroot};
use mountwarden_node::paths::{CONFIG_DIR, HOOK, LIB_DIR};

const SELINUXFS: &str = "/sys/fs/selinux";

fn is_enforcing() -> bool {
    fs::read_to_string(format!("{SELINUXFS}/enforce")).is_ok_and(|mode| mode.trim() == "1")
}

/// Fails if SELinux denies the engine our files, which must be in place and labelled.
pub fn check(root: &Sysroot, engine: Option<Daemon>) -> Result<()> {
    let Some(engine) = engine.filter(|_| root.is_live && is_enforcing()) else { return Ok(()) };
    let domain = engine.words("attr/current").swap_remove(0);
    let needs: [(&Path, &str, &[&str]); 3] = [
        (&root.home.program(HOOK), "file", &["execute", "execute_no_trans"]),
        (CONFIG_DIR.as_ref(), "dir", &["read", "search"]),
        (LIB_DIR.as_ref(), "dir", &["search", "write", "add_name"]),
    ];
    let mut denials = Vec::new();
    for (path, class, permissions) in needs.into_iter().filter(|need| need.0.exists()) {
        let ask = || {
            let label = label_of(path)?;
            anyhow::Ok((denied(&domain, &label, class, permissions)?.join(", "), label))
        };
        let (denied, label) =
            ask().with_context(|| format!("asking SELinux about {}", path.display()))?;
        denials.extend(
            (!denied.is_empty()).then(|| format!("{denied} on {} ({label})", path.display())),
        );
    }
    ensure!(
        denials.is_empty(),
        "SELinux denies the engine ({domain}) {}, so containers would not start. Allow that in the \
         policy, or make the engine's domain permissive",
        denials.join("; ")
    );
    Ok(())
}

fn label_of(path: &Path) -> Result<String> {
    let mut label = [0; 4096];
    let length = rustix::fs::getxattr(path, "security.selinux", &mut label[..])?;
    Ok(String::from_utf8_lossy(&label[..length]).trim_end_matches('\0').into())
}

fn denied<'a>(domain: &str, label: &str, class: &str, wanted: &[&'a str]) -> Result<Vec<&'a str>> {
    const PERMISSIVE_DOMAIN: u32 = 1;
    let number = |entry: &str| -> Result<u32> {
        Ok(fs::read_to_string(format!("{SELINUXFS}/class/{class}/{entry}"))?.trim().parse()?)
    };
    // The answer is read from the same open file: allowed, three more masks, a number and flags.
    let mut query = File::options().read(true).write(true).open(format!("{SELINUXFS}/access"))?;
    query.write_all(format!("{domain} {label} {}", number("index")?).as_bytes())?;
    let mut answer = String::new();
    query.read_to_string(&mut answer)?;
    let field = |index| {
        let word = answer.split_whitespace().nth(index).context("its answer is too short")?;
        anyhow::Ok(u32::from_str_radix(word, 16)?)
    };
    let allowed = if field(5)? & PERMISSIVE_DOMAIN == 0 { field(0)? } else { u32::MAX };
    let mut denied = Vec::new();
    for permission in wanted {
        let bit = 1 << (number(&format!("perms/{permission}"))? - 1);
        denied.extend((allowed & bit == 0).then_some(permission));
    }
    Ok(denied)
}
