//! What a request holds: its pod, the containers that it adds or changes, and the time.

use crate::Variable;
use crate::syntax::with;

/// The resources that hold a pod's template, by API group.
pub const WORKLOADS: [(&str, &[&str]); 3] = [
    ("", &["podtemplates", "replicationcontrollers"]),
    ("apps", &["daemonsets", "deployments", "replicasets", "statefulsets"]),
    ("batch", &["cronjobs", "jobs"]),
];

/// Later than any grant expires.
pub const UNKNOWN_TIME: &str = "'unknown'";

pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

pub fn variables() -> Vec<Variable> {
    let containers =
        |spec: &str| CONTAINER_LISTS.map(|list| format!("{spec}.?{list}.orValue([])")).join(" + ");
    let unchanged =
        CONTAINER_LISTS.map(|list| format!("object.spec.?{list} == oldObject.spec.?{list}"));
    vec![
        Variable::new("isPod", "request.kind.kind == 'Pod'"),
        Variable::new(
            "pod",
            "dyn(variables.isPod ? object :\n  \
             request.kind.kind == 'PodTemplate' ? object.template :\n  \
             request.kind.kind == 'CronJob' ? object.spec.jobTemplate.spec.template :\n  \
             object.spec.template)",
        ),
        Variable::new("spec", "variables.pod.spec"),
        Variable::new("annotations", "dyn(variables.pod.?metadata.?annotations.orValue({}))"),
        Variable::new("containers", containers("variables.spec")),
        Variable::new("isPodUpdate", "request.operation == 'UPDATE' && variables.isPod"),
        // Anyone can set the annotation, but only a node is in that group.
        Variable::new(
            "isExempt",
            format!(
                "variables.isPodUpdate &&\n  {} ||\n\
                 'kubernetes.io/config.mirror' in variables.annotations &&\n  \
                 'system:nodes' in request.userInfo.?groups.orValue([])",
                unchanged.join(" &&\n  ")
            ),
        ),
        // Of all that the rules look at, only an image can change in a container that exists.
        Variable::new(
            "oldContainers",
            format!("dyn(({}).map(c, c.name + ' ' + c.image))", containers("oldObject.spec")),
        ),
        Variable::new(
            "newContainers",
            "!variables.isPodUpdate ? variables.containers :\n  \
             variables.containers.filter(c, !(c.name + ' ' + c.image in variables.oldContainers))",
        ),
        // CEL has no clock. The latest of these is now: the API server stamps a new object, and the
        // entry in managedFields of whoever changes one. A client can keep it from that only by
        // emptying the list.
        Variable::new(
            "times",
            format!(
                "request.operation == 'CREATE' ? [string(object.metadata.creationTimestamp)] :\n  \
                 !has(object.metadata.managedFields) ? [{UNKNOWN_TIME}] :\n  \
                 object.metadata.managedFields.map(entry, has(entry.time), string(entry.time))"
            ),
        ),
        Variable::new("podNames", pod_names()),
    ]
}

/// The names that a workload's pods would get. `?` is a generated part, which only a `*` fits.
fn pod_names() -> String {
    let generated = |start: &str| format!("({start}).find('^.{{0,58}}') + '?'");
    // CEL cannot count, so this is the first ones and the last.
    let ordinals = |count: &str| {
        let first = Vec::from_iter(0..32);
        with(
            "count",
            count,
            &format!("({first:?} + [count - 1]).filter(n, n == 0 || 0 < n && n < count)"),
        )
    };
    let name = "object.metadata.name";
    format!(
        "variables.isPod ? [string({name})] :\n\
         request.kind.kind == 'StatefulSet' ?\n  \
           {}.map(n, {name} + '-' + string(n + object.spec.?ordinals.?start.orValue(0))) :\n\
         request.kind.kind == 'Job' && object.spec.?completionMode.orValue('') == 'Indexed' ?\n  \
           {}.map(n, {name} + '-' + string(n) + '-?') :\n\
         request.kind.kind in ['Deployment', 'CronJob'] && size({name}) <= 46 ? [{name} + '-?-?'] :\n\
         [{}]",
        ordinals("int(object.spec.?replicas.orValue(1))"),
        ordinals("int(object.spec.?completions.orValue(1))"),
        generated(&format!("{name} + '-'")),
    )
}

/// The name that an engine reports for `image`, such as `docker.io/library/nginx:latest`.
pub fn reported_image(image: &str) -> String {
    let with_registry = format!(
        "{image}.matches('^([^/]*[.:][^/]*|localhost)/') ? {image} : 'docker.io/' + {image}"
    );
    let steps = [
        "image.startsWith('index.docker.io/') ? image.substring(size('index.')) : image",
        "image.matches('^docker[.]io/[^/]*$') ? image.replace('docker.io/', 'docker.io/library/') : image",
        "image.contains('@') ? image.replace(image.find(':[^/:@]*@|@'), '@', 1) : \
         image.matches(':[^/]*$') ? image : image + ':latest'",
    ];
    format!("[{with_registry}]{}[0]", steps.map(|step| format!("\n  .map(image, {step})")).concat())
}
