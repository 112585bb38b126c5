//! Paths as CEL: a pod's, cleaned as a node would, and a grant's patterns for them.

use mountwarden_policy::manifest::SYSTEM_LINKS;

use crate::syntax::with;

/// A path with no `.` or spare slash. The API server refuses a `..` in a host path.
pub fn clean(path: &str) -> String {
    format!("'/' + ({path}).findAll('[^/]{{2,}}|[^/.]').join('/')")
}

/// The same, past the system's links.
pub fn unlinked(path: &str) -> String {
    let links = SYSTEM_LINKS.map(|(link, target)| {
        format!(
            "(path + '/').startsWith('{link}/') ? '{target}' + path.substring({}) : ",
            link.len()
        )
    });
    with("path", &clean(path), &format!("{}path", links.concat()))
}

/// What the mount `m` of a hostPath volume shows. A subPath ends in a slash, by which it is none of
/// `make_writable`'s files.
pub fn host_path() -> String {
    let source = "variables.hostVolumes[variables.hostVolumeNames.indexOf(m.name)].hostPath.path";
    format!(
        "{} + (has(m.subPath) || has(m.subPathExpr) ? '/' : '')",
        unlinked(&format!("{source} + '/' + m.?subPath.orValue('')"))
    )
}

/// Whether that mount shows nothing that the host's IPC namespace does not.
pub fn comes_with_host_ipc() -> String {
    format!(
        "variables.spec.?hostIPC.orValue(false) && [{}].exists(path, \
         path in ['/dev/shm', '/dev/mqueue'] && path == {})",
        host_path(),
        unlinked("m.mountPath")
    )
}

/// Whether the path `x` fits the patterns under this key of the grant `g`.
pub fn fits(key: &str) -> String {
    format!("has(g.{key}) && x.matches(g.{key}[0].replace('{{namespace}}', request.namespace))")
}
