//! Pods that outlive their grant: what may still be done to them, and what may not.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mountwarden_integration::cluster::Api;
use mountwarden_integration::cluster::admission::{Answer, Request, apply};
use mountwarden_integration::*;
use mountwarden_policy::timestamp;
use serde_json::{Value, json};

use crate::objects::*;

#[test]
fn only_a_new_container_or_image_is_judged_in_an_update_and_by_the_time_of_that_update() {
    crate::on_api_server(&[after_a_grant_expires]);
}

fn patch(pod: &str, change: Value) -> Answer {
    Request::new("PATCH", &format!("/api/v1/namespaces/{pod}"), &change).send()
}

fn new_image() -> Value {
    json!({"spec": {"containers": [{"name": "app", "image": "nginx:2"}]}})
}

fn debugger(name: &str, privileged: bool) -> Value {
    json!({"spec": {"ephemeralContainers": [container(name, json!({"privileged": privileged}))]}})
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}

fn after_a_grant_expires(node: &Node) {
    namespaces(&["over", "lasting"]);
    for (namespace, name) in [("over", "old"), ("over", "wiped"), ("lasting", "old")] {
        let mut pod = privileged(name);
        pod["metadata"]["finalizers"] = json!(["example.com/hold"]);
        assert_passes(Request::create(namespace, &pod).send());
    }
    assert_passes(patch("over/pods/wiped", json!({"metadata": {"managedFields": [{}]}})));
    // So each pod's creationTimestamp is within the grant's time, and no later request is.
    let expiry = now() + 1;
    let grant = |namespace, expires| {
        format!(
            "[[grant]]\nname = '{namespace}'\nmatch.namespace = '{namespace}'\n\
             privileged = true\nexpires = {}\n",
            timestamp(expires)
        )
    };
    apply(node, &(grant("over", expiry) + &grant("lasting", expiry + 3600)), &[]);
    while now() < expiry {
        std::thread::sleep(Duration::from_millis(50));
    }

    let expired = format!("(grant \"over\" expired at {})", timestamp(expiry));
    let mut backdated = privileged("new");
    backdated["metadata"]["creationTimestamp"] = json!("2001-01-01T00:00:00Z");
    assert_refused(try_create("over", &backdated), &[&expired]);
    assert_passes(try_create("lasting", &backdated));

    assert_passes(patch("lasting/pods/old", new_image()));
    assert_passes(patch("lasting/pods/old/ephemeralcontainers", debugger("root", true)));
    assert_refused(patch("over/pods/old", new_image()), &[&expired]);
    let debug = |profile| {
        let words = ["debug", "--namespace=over", "old", "--image=busybox", "--profile", profile];
        Api.kubectl(&words)
    };
    assert_contains(&debug("sysadmin").unwrap_err(), &["container \"debugger-", &expired]);
    // The container that was there before is not held against the new one.
    debug("baseline").unwrap();

    let mut entries =
        Api.get("/api/v1/namespaces/over/pods/old")["metadata"]["managedFields"].take();
    for entry in entries.as_array_mut().unwrap() {
        entry["time"] = json!("2001-01-01T00:00:00Z");
    }
    for (entries, reason) in [(entries, &*expired), (json!([{}]), "cannot tell the time")] {
        let mut forged = new_image();
        forged["metadata"] = json!({"managedFields": entries});
        assert_refused(patch("over/pods/old", forged), &[reason]);
    }
    let wiped = patch("over/pods/wiped/ephemeralcontainers", debugger("root", true));
    assert_refused(wiped, &["cannot tell the time"]);

    assert_passes(patch("over/pods/old", json!({"metadata": {"labels": {"a": "b"}}})));
    assert_passes(patch("over/pods/old", json!({"spec": {"activeDeadlineSeconds": 9}})));
    assert_passes(patch("over/pods/old/status", json!({"status": {"phase": "Failed"}})));
    assert_passes(Request::new("DELETE", "/api/v1/namespaces/over/pods/old", &json!({})).send());
    assert_passes(patch("over/pods/old", json!({"metadata": {"finalizers": null}})));
    assert!(Api.find("/api/v1/namespaces/over/pods/old").is_null());
}
