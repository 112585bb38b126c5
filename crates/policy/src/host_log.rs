//! Which binds a grant of `make_writable` covers.

use std::path::Path;

use crate::Container;
use crate::binds::{Bind, Class};
use crate::model::Allowance;
use crate::pattern::{for_namespace, names};
use crate::text::quoted;

/// `None` unless the bind asks for a `make_writable` file, even by way of a symlink. The error
/// names a file that is unfit, and why.
pub fn listed_log(
    container: &Container,
    allowance: &Allowance,
    bind: &Bind,
) -> Option<Result<(), String>> {
    if bind.class != Class::HostPath {
        return None;
    }
    let host = container.host;
    let followed =
        |path: &Path| Some(host.follow_system_links(path.parent()?).join(path.file_name()?));
    let patterns = allowance.make_writable.iter();
    let logs: Vec<_> = patterns
        .filter_map(|log| followed(&for_namespace(log, container.identity.namespace())?))
        .collect();
    let log = logs.iter().any(|log| names(log, &bind.source)).then(|| bind.source.clone());
    let log = log.or_else(|| {
        logs.into_iter().find_map(|log| {
            let requested = followed(&bind.requested).filter(|path| names(&log, path));
            // containerd follows a symlink before we see the spec.
            requested.or_else(|| (host.resolve(&log) == bind.source).then_some(log))
        })
    })?;
    match host.unfit_log(&log) {
        Some(cause) => {
            Some(Err(format!("{} (make_writable cannot take it: {cause})", quoted(log))))
        }
        None => (log == bind.source).then_some(Ok(())),
    }
}
