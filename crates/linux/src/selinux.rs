//! Files' SELinux labels, and what the loaded policy allows. The kernel is asked, so that the answers
//! hold for any policy.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::XattrFlags;

const SELINUXFS: &str = "/sys/fs/selinux";
const ATTRIBUTE: &str = "security.selinux";

pub fn is_enabled() -> bool {
    Path::new(SELINUXFS).join("enforce").exists()
}

pub fn is_enforcing() -> bool {
    fs::read_to_string(format!("{SELINUXFS}/enforce")).is_ok_and(|mode| mode.trim() == "1")
}

pub fn label_of(path: impl AsRef<Path>) -> Result<String> {
    let mut label = [0; 4096];
    let length = rustix::fs::getxattr(path.as_ref(), ATTRIBUTE, &mut label[..])?;
    Ok(String::from_utf8_lossy(&label[..length]).trim_end_matches('\0').into())
}

pub fn set_label(path: impl AsRef<Path>, label: &str) -> Result<()> {
    Ok(rustix::fs::setxattr(path.as_ref(), ATTRIBUTE, label.as_bytes(), XattrFlags::empty())?)
}

/// `label` with the type of `other`, and its own user, role and level.
pub fn with_type_of(label: &str, other: &str) -> Option<String> {
    let mut parts = Vec::from_iter(label.split(':'));
    *parts.get_mut(2)? = other.split(':').nth(2)?;
    Some(parts.join(":"))
}

/// Those of the `wanted` permissions that `domain` lacks on an object of this label and class.
pub fn denied<'a>(
    domain: &str,
    label: &str,
    class: &str,
    wanted: &[&'a str],
) -> Result<Vec<&'a str>> {
    const PERMISSIVE_DOMAIN: u32 = 1;
    // What is allowed, three more masks, a number and flags.
    let answer = ask("access", domain, label, class)?;
    let field = |index| {
        let word = answer.split_whitespace().nth(index).context("its answer is too short")?;
        anyhow::Ok(u32::from_str_radix(word, 16)?)
    };
    let allowed = if field(5)? & PERMISSIVE_DOMAIN == 0 { field(0)? } else { u32::MAX };
    let mut denied = Vec::new();
    for &permission in wanted {
        let bit = 1 << (number(class, &format!("perms/{permission}"))? - 1);
        denied.extend((allowed & bit == 0).then_some(permission));
    }
    Ok(denied)
}

/// Whether `domain` may start a program of this label, in its own domain or in the next.
pub fn may_run(domain: &str, label: &str) -> Result<bool> {
    let stays = ask("create", domain, label, "process")? == domain;
    let wanted: &[&str] = if stays { &["execute", "execute_no_trans"] } else { &["execute"] };
    Ok(denied(domain, label, "file", wanted)?.is_empty())
}

fn number(class: &str, entry: &str) -> Result<u32> {
    Ok(fs::read_to_string(format!("{SELINUXFS}/class/{class}/{entry}"))?.trim().parse()?)
}

/// The answer is read from the same open file.
fn ask(file: &str, domain: &str, label: &str, class: &str) -> Result<String> {
    let mut query = File::options().read(true).write(true).open(format!("{SELINUXFS}/{file}"))?;
    query.write_all(format!("{domain} {label} {}", number(class, "index")?).as_bytes())?;
    let mut answer = String::new();
    query.read_to_string(&mut answer)?;
    Ok(answer.trim_end_matches('\0').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_type_leaves_the_user_and_the_whole_level() {
        let pods = "system_u:object_r:container_file_t:s0:c1,c2";
        for level in ["", ":s0", ":s0-s0:c0.c1023"] {
            assert_eq!(
                with_type_of(&format!("unconfined_u:object_r:var_log_t{level}"), pods),
                Some(format!("unconfined_u:object_r:container_file_t{level}"))
            );
        }
        assert_eq!(with_type_of("unlabeled", pods), None);
        assert_eq!(with_type_of(pods, ""), None);
    }
}
