//! Which of the host's files a container's user is let write.

use super::steps::{MakeWritable, Step};
use crate::Container;
use crate::host_log::listed_log;
use crate::model::Allowance;
use crate::rules::Warning;

pub(super) fn steps(
    container: &Container,
    allowance: &Allowance,
    warnings: &mut Vec<Warning>,
) -> Vec<Step> {
    let mut steps = Vec::new();
    for bind in container.binds.iter().filter(|bind| !bind.read_only) {
        match listed_log(container, allowance, bind) {
            Some(Ok(())) => steps.push(Step::MakeWritable(MakeWritable { bind: bind.clone() })),
            // Another grant, or audit mode, has let the bind through.
            Some(Err(unfit)) => {
                warnings.push(Warning { rule: None, message: format!("left as it is: {unfit}") });
            }
            None => {}
        }
    }
    steps
}
