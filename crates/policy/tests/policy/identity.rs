//! Whose a container is, when its author can set the other engine's annotations.

use mountwarden_policy::Rule::{HostPath, Privileged};
use mountwarden_policy::{Engine, Identity};

use crate::fixture::*;

#[test]
fn both_engines_annotations_give_the_same_identity() {
    assert_eq!(Case::cri_o().identity(), Case::pod().identity());
    assert_eq!(Case::pod().identity().to_string(), r#"container "app" of pod "shop/web-1""#);
    Case::cri_o().cri_o_keys("kube-system").privileged().passes("");
    Case::pod().containerd_keys("kube-system").privileged().passes("");
}

#[test]
fn keys_that_disagree_earn_no_grant_and_no_own_volumes() {
    for forged in
        [Case::pod().cri_o_keys("kube-system"), Case::cri_o().containerd_keys("kube-system")]
    {
        assert_eq!(forged.identity(), Identity::Disputed);
        forged.privileged().breaks(&grant("profile = 'privileged'"), &[Privileged, HostPath]);
    }
}

#[test]
fn a_forged_sandbox_type_earns_no_sandbox_treatment() {
    for forged in [
        Case::cri_o().sandbox(),
        Case::pod().annotate("io.kubernetes.cri-o.ContainerType", "sandbox"),
    ] {
        forged.privileged().breaks("", &[Privileged, HostPath]);
    }
}

#[test]
fn once_the_engine_is_known_the_others_keys_are_ignored() {
    let under_cri_o = format!("{STORAGE}/container-1/userdata");
    let under_containerd = "/run/containerd/io.containerd.runtime.v2.task/k8s.io/container-1";
    for (forged, engine, bundle) in [
        (Case::cri_o().containerd_keys("kube-system"), Engine::CriO, &*under_cri_o),
        (Case::pod().cri_o_keys("kube-system"), Engine::Containerd, under_containerd),
    ] {
        let mut configured = forged.clone();
        configured.settings.engine = Some(engine);
        let registered = Case { registered: Some(engine), ..forged.clone() };
        for case in [configured, registered, Case { bundle: bundle.into(), ..forged }] {
            assert_eq!(case.identity().namespace(), Some("shop"));
            case.privileged().breaks("", &[Privileged]);
        }
    }
}

#[test]
fn what_one_engine_leaves_out_the_others_keys_do_not_fill_in() {
    let case = Case::pod()
        .annotate("io.kubernetes.cri.sandbox-uid", "")
        .annotate("io.kubernetes.pod.uid", "uid-2");
    assert_eq!(case.identity().pod().unwrap().uid, None);
}

#[test]
fn a_podman_container_cannot_pass_as_a_pod() {
    let podman = Case::standalone()
        .annotate("io.container.manager", "libpod")
        .annotate("io.kubernetes.cri-o.ContainerType", "sandbox");
    assert_eq!(podman.identity(), Identity::Standalone);
    assert_eq!(podman.cri_o_keys("kube-system").identity(), Identity::Disputed);
}

#[test]
fn a_pod_cannot_pass_as_standalone() {
    let claiming = Case::pod().annotate("io.container.manager", "libpod");
    let through_podmans_hook = Case { registered: Some(Engine::Podman), ..Case::cri_o() };
    assert_eq!(claiming.identity(), Identity::Disputed);
    assert_eq!(through_podmans_hook.identity(), Identity::Disputed);
}
