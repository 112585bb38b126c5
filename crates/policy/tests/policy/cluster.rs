//! What only the cluster knows: a namespace's labels, and a pod's claims.

use mountwarden_policy::Rule::{Capabilities, HostPath, Privileged, RunAsRoot};
use mountwarden_policy::language::{compile, writer};

use crate::fixture::*;

fn labelled(labels: &[(&'static str, &'static str)]) -> Case {
    Case::pod().on(|host| host.labels = Some(labels.into()))
}

fn matching(keys: &str) -> String {
    format!("[[grant]]\nname = 'test'\nmatch = {{ {keys} }}\ncapabilities = 'NET_ADMIN'")
}

#[test]
fn every_label_must_fit_and_so_must_the_rest_of_the_match() {
    let case = labelled(&[("tier", "infra"), ("a.io/b", "")]).capability("NET_ADMIN");
    for keys in [
        "namespace_labels = { tier = 'infra' }",
        "namespace_labels.tier = ['web', 'in*']",
        "namespace_labels = { tier = '*', 'a.io/b' = '' }, namespace = 'sh*', pod = 'web-*'",
    ] {
        case.passes(&matching(keys));
        let written = writer::grant(&policy(&matching(keys)).grants.pop().unwrap().value);
        case.passes(&written);
    }
    for keys in [
        "namespace_labels = { tier = 'Infra' }",
        "namespace_labels = { tier = '' }",
        "namespace_labels = { tier = 'infra', team = '*' }",
        "namespace_labels = { tier = 'infra' }, namespace = 'bank'",
        "namespace_labels = { tier = 'infra' }, container = 'sidecar'",
    ] {
        case.breaks(&matching(keys), &[Capabilities]);
    }
}

#[test]
fn unknown_labels_earn_nothing_and_the_refusal_says_so() {
    let text = matching("namespace_labels = { tier = '*' }");
    let reason = Case::pod().capability("NET_ADMIN").reason(&text);
    assert_contains(&reason, &["no grant by namespace_labels counts: they are not known"]);
    let standalone = Case::standalone().on(|host| host.labels = Some(vec![("tier", "a")]));
    standalone.capability("NET_ADMIN").breaks(&text, &[Capabilities]);
}

#[test]
fn labels_are_not_read_where_no_match_turns_on_them() {
    let case = labelled(&[]);
    case.passes(&matching("namespace = 'bank', namespace_labels = { tier = 'infra' }"));
    assert!(!case.host.readings.borrow().contains(&"labels".into()));
    case.passes(&matching("namespace_labels = { tier = 'infra' }"));
    assert!(case.host.readings.borrow().contains(&"labels".into()));
}

#[test]
fn a_union_can_be_chosen_by_label() {
    let text = "[[union]]\npath = '/data'\nmatch.namespace_labels.tier = 'infra'";
    let unions = |tier| {
        let case = labelled(&[("tier", tier)]).bind(&empty_dir("data"), "/data", "rbind");
        case.under(text).plan.supplies().count()
    };
    assert_eq!([unions("infra"), unions("web")], [1, 0]);
}

#[test]
fn labels_that_could_fit_nothing_or_everything_are_a_mistake() {
    for (labels, cause) in [
        ("{}", "one label or more"),
        ("'tier=infra'", "one label or more"),
        ("{ tier = [] }", "all or none"),
        ("{ tier = true }", "text in quotes"),
        ("{ app.tier = 'a' }", "in quotes if it has a dot"),
        ("{ 'tier=infra' = '*' }", "no label's key"),
        ("{ tier = '!web' }", "no label's value"),
        ("{ tier = 'a,b' }", "not one name"),
    ] {
        let text = matching(&format!("namespace_labels = {labels}"));
        assert_contains(&compile(&[source("p.toml", text)]).unwrap_err()[0].message, &[cause]);
    }
}

#[test]
fn the_example_gives_each_namespace_the_profile_that_its_label_names() {
    let example = include_str!("../../../../config/examples/pod-security.toml");
    let under = |level| labelled(&[("pod-security.kubernetes.io/enforce", level)]);
    under("privileged").privileged().passes(example);
    under("baseline").privileged().breaks(example, &[Privileged]);
    under("baseline").passes(example);
    assert!(broken(&under("restricted").under(example)).contains(&RunAsRoot));
}

fn claiming(path: &str) -> Case {
    Case::pod().on(|host| host.claimed = Some(Ok(vec![path.into()])))
}

#[test]
fn a_claimed_host_path_passes_and_is_still_verified_after_the_mount() {
    for source in ["/srv/disk", "/srv/disk/below"] {
        let case = claiming("/srv/disk/").bind(source, "/data", "rbind");
        case.passes("");
        assert_eq!(verified(&case.under("")).len(), 1);
    }
    for source in ["/srv", "/srv/disk2"] {
        claiming("/srv/disk").bind(source, "/data", "rbind").breaks("", &[HostPath]);
    }
    for volume in ["", "srv", "/srv/*"] {
        claiming(volume).bind("/srv/disk", "/data", "rbind").breaks("", &[HostPath]);
    }
}

#[test]
fn a_claim_does_not_follow_a_link_that_a_tenant_could_have_made() {
    let case = claiming("/srv/disk")
        .on(|host| host.symlinks = [("/srv/disk".into(), "/etc".into())].into());
    case.bind("/srv/disk", "/data", "rbind").breaks("", &[HostPath]);
}

#[test]
fn a_sub_path_of_a_claimed_host_path_passes() {
    let source = format!("{POD_DIR}/volume-subpaths/disk/app/0");
    let from = |origin: &str| {
        claiming("/srv/disk")
            .bind(&source, "/data", "rbind")
            .on(|host| host.mounted_from = [(source.clone().into(), vec![origin.into()])].into())
    };
    from("/srv/disk/part").passes("");
    from("/srv/other").breaks("", &[HostPath]);
}

#[test]
fn a_refusal_advises_a_persistent_volume_only_where_one_would_pass() {
    let reason = |claimed| {
        Case::pod().on(|host| host.claimed = claimed).bind("/srv", "/a", "rbind").reason("")
    };
    assert_contains(&reason(None), &["persistent volume that is not of type hostPath"]);
    assert_contains(&reason(Some(Ok(Vec::new()))), &["or a persistent volume, or ask"]);
    assert_contains(&reason(Some(Err("it is away".into()))), &["could not be read: it is away"]);
}
