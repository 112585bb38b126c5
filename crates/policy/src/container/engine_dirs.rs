//! Finds an engine's own directories, and by them the binds that it made.
//!
//! A tenant can spell an engine's names, ids included, inside any directory that it writes. So a
//! source counts only where all that stands before those names is a directory of the engine's.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::Request;
use crate::engines::{Asked, Engine, Own, is_in_a_store};
use crate::{Bind, Class, Identity, NodeFacts, Stage, components, kubelet, quoted};

/// Gives their class to those host paths that the engine bound for this container. Returns the
/// evidence that was called for and could not be read.
pub fn classify(
    binds: &mut [Bind],
    container_ids: &[&str],
    request: Request,
    host: &dyn NodeFacts,
) -> Vec<String> {
    let dirs_of = |engine| {
        let (linked, resolved) = Default::default();
        EngineDirs { engine, request, host, linked, resolved }
    };
    let engines = Vec::from_iter(Engine::of_bundle(request.bundle).into_iter().map(dirs_of));
    let mut candidates = Vec::new();
    for (index, bind) in binds.iter().enumerate().filter(|(_, bind)| bind.class == Class::HostPath)
    {
        candidates.extend(engines.iter().filter_map(|it| it.candidate(index, bind, container_ids)));
    }
    let inferred = infer(&candidates);
    for Candidate { engine, index, dir, own } in &candidates {
        // An announced container has no bundle yet, which is what would tell.
        if request.announced
            || engine.is_known(dir)
            || inferred.contains(&dir.as_path()) && engine.may_infer()
        {
            binds[*index].class =
                if *own == Own::InImage { Class::InImage } else { Class::Provided };
        }
    }
    engines.iter().filter_map(|engine| engine.linked.get()?.clone().err()).collect()
}

struct EngineDirs<'a> {
    engine: Engine,
    request: Request<'a>,
    host: &'a dyn NodeFacts,
    /// Where the bundle's link leads, once a bind has called for it.
    linked: OnceCell<Result<Option<PathBuf>, String>>,
    resolved: OnceCell<Vec<PathBuf>>,
}

/// A bind that is the engine's if `dir` is.
struct Candidate<'a> {
    engine: &'a EngineDirs<'a>,
    index: usize,
    dir: PathBuf,
    own: Own,
}

impl<'a> EngineDirs<'a> {
    fn candidate(
        &self,
        index: usize,
        bind: &Bind,
        container_ids: &[&str],
    ) -> Option<Candidate<'_>> {
        let asked = Asked {
            destination: &bind.destination,
            read_only: bind.read_only,
            spec: self.request.spec,
            container_ids,
            sandbox_id: self.request.identity.pod().and_then(|pod| pod.sandbox_id.as_deref()),
        };
        let names = components(&bind.source);
        (1..names.len()).find_map(|depth| {
            let own = (self.engine.definition().own_bind)(&names[depth..], &asked)?;
            let dir = bind.source.iter().take(depth).collect();
            Some(Candidate { engine: self, index, dir, own })
        })
    }

    /// Whether `dir` is one of the engine's. What costs no system call comes first.
    fn is_known(&self, dir: &Path) -> bool {
        let engine = self.engine.definition();
        let spelled =
            [self.holding_bundle(), (engine.dir_of_root)(self.request.spec)].into_iter().flatten();
        let resolve = || spelled.clone().chain(self.linked()).map(|dir| self.host.resolve(dir));
        engine.usual_dirs.iter().any(|usual| dir == Path::new(usual))
            || spelled.clone().any(|known| known == dir)
            || self.linked() == Some(dir)
            || self.resolved.get_or_init(|| resolve().collect()).iter().any(|known| known == dir)
    }

    fn holding_bundle(&self) -> Option<&'a Path> {
        (self.engine.definition().dir_of_bundle)(self.request.bundle)
    }

    fn linked(&self) -> Option<&Path> {
        let engine = self.engine.definition();
        let read = || {
            let Some(name) = self.holding_bundle().and(engine.bundle_link) else { return Ok(None) };
            let link = self.request.bundle.join(name);
            let target = self.host.read_link(&link).map_err(|cause| {
                format!("{}'s link to its root directory, {}: {cause}", self.engine, quoted(&link))
            })?;
            Ok((engine.dir_of_bundle)(&target).filter(|dir| dir.is_absolute()).map(Path::to_owned))
        };
        self.linked.get_or_init(read).as_ref().ok()?.as_deref()
    }

    /// Whether the spec's own word must do, for want of a bundle that could contradict it.
    fn may_infer(&self) -> bool {
        let has_bundle = self.holding_bundle().is_some()
            && self.linked.get().is_none_or(|linked| linked.is_ok());
        matches!(self.host.stage(), Stage::Offline | Stage::Stopped) && !has_bundle
            || self.engine.definition().is_run_by_its_user
                && *self.request.identity == Identity::Standalone
                && self.engine.is_named_by(self.request.spec)
    }
}

/// The root and state directories on which all of a spec's usual binds agree, unless a tenant is
/// known to write there.
fn infer<'a>(candidates: &'a [Candidate]) -> Vec<&'a Path> {
    // One engine wrote the spec, so where two layouts show, one is a copy.
    let mut layouts = candidates.iter().map(|one| one.engine.engine.definition().usual_dirs);
    if layouts.next().is_some_and(|first| layouts.any(|other| other != first)) {
        return Vec::new();
    }
    let agreed = |own: Own| {
        let mut dirs = candidates.iter().filter(|one| one.own == own).map(|one| &*one.dir);
        dirs.next().filter(|first| dirs.all(|dir| dir == *first))
    };
    let is_tenants = |dir: &Path| {
        is_in_a_store(dir)
            || kubelet::is_in_a_volume(dir)
            || ["/tmp", "/var/tmp", "/dev"].iter().any(|shared| dir.starts_with(shared))
    };
    let dirs = [Own::UsualInRoot, Own::UsualInState].into_iter().filter_map(agreed);
    dirs.filter(|dir| !is_tenants(dir)).collect()
}
