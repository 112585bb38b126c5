//! Which of the host's files and directories a container's user is let write.

use super::steps::{MakeWritable, Step};
use crate::rules::{is_beneath_any, listed_log};
use crate::{Allowance, Container, Warning};

pub(super) fn steps(
    container: &Container,
    allowance: &Allowance,
    warnings: &mut Vec<Warning>,
) -> Vec<Step> {
    let directories = Vec::from_iter(allowance.made_writable());
    let mut steps = Vec::new();
    for bind in container.binds.iter().filter(|bind| !bind.read_only) {
        let is_directory = match listed_log(container, allowance, bind) {
            Some(Ok(())) => false,
            _ if is_beneath_any(container, directories.iter().copied(), bind) => true,
            // Another grant, or audit mode, has let the bind through.
            Some(Err(unfit)) => {
                warnings.push(format!("left as it is: {unfit}").into());
                continue;
            }
            None => continue,
        };
        steps.push(Step::MakeWritable(MakeWritable { bind: bind.clone(), is_directory }));
    }
    steps
}
