//! Compiles a policy to ValidatingAdmissionPolicies, for Kubernetes 1.30 and later.
//!
//! A binding either denies or warns, so there are two policies. There are always just these two,
//! whatever the policy's size or mode, so that a new export replaces all of an old one.

mod check;
mod checks;
mod grants;
mod paths;
mod program;
mod request;
mod screen;
mod supplies;
mod syntax;

use anyhow::{Result, ensure};
use derive_more::Display;
use mountwarden_policy::{Mode, NAME_LABEL, Policy};
use serde_json::{Value, json};

use crate::grants::Tables;
use crate::program::Program;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
/// etcd stores an object of up to 1.5 MiB.
const MAX_OBJECT_BYTES: usize = 1 << 20;

/// What a binding does. It displays as the name of that binding and of its policy.
#[derive(Clone, Copy, Display, PartialEq)]
enum Action {
    #[display("mountwarden-refuse")]
    Refuse,
    #[display("mountwarden-warn")]
    Warn,
}

struct Variable {
    name: String,
    expression: String,
}

impl Variable {
    fn new(name: impl Into<String>, expression: impl Into<String>) -> Self {
        Self { name: name.into(), expression: expression.into() }
    }
}

/// Each policy, and then its binding. Neither looks at anything in `own_namespace`.
pub fn export(policy: &Policy, own_namespace: &str) -> Result<Vec<Value>> {
    let (checks, tables) = (checks::of_policy(policy), Tables::of(policy)?);
    let enforces = policy.mode.value == Mode::Enforce;
    let audits = policy.grants.iter().any(|grant| grant.value.allows.mode > Some(Mode::Enforce));

    let mut objects = Vec::new();
    for action in [Action::Refuse, Action::Warn] {
        let mut rules = Vec::new();
        if action == Action::Refuse || !enforces || audits {
            rules.push(resource_rule("", &["pods", "pods/ephemeralcontainers"]));
        }
        if action == Action::Warn {
            rules.extend(
                request::WORKLOADS.map(|(group, resources)| resource_rule(group, resources)),
            );
        }
        let namespaces = match action == Action::Refuse && !enforces {
            true => json!({"key": NAME_LABEL, "operator": "DoesNotExist"}),
            false => json!({"key": NAME_LABEL, "operator": "NotIn", "values": [own_namespace]}),
        };
        let program = Program { checks: &checks, tables: &tables, action, enforces };
        let variables = program.variables().into_iter();
        let variables = variables.map(|it| json!({"name": it.name, "expression": it.expression}));
        let spec = json!({
            // Else a pod could get past by being too costly to judge.
            "failurePolicy": "Fail",
            "matchConditions": [{"name": "screen", "expression": screen::match_condition(policy, action)}],
            "matchConstraints": {
                "namespaceSelector": {"matchExpressions": [namespaces]},
                "resourceRules": rules,
            },
            "validations": [{
                "expression": "variables.passes",
                "message": "it breaks mountwarden's policy: mountwarden check says how",
                "messageExpression": program.message(),
                "reason": "Forbidden",
            }],
            "variables": Vec::from_iter(variables),
        });
        let size = spec.to_string().len();
        ensure!(
            size <= MAX_OBJECT_BYTES,
            "the policy takes {size} bytes of CEL, and one object in the API server holds \
             {MAX_OBJECT_BYTES}: give namespaces that need the same one grant, with a list or a *"
        );
        let actions = [if action == Action::Refuse { "Deny" } else { "Warn" }];
        let binding = json!({"policyName": action.to_string(), "validationActions": actions});
        objects.push(object("ValidatingAdmissionPolicy", action, spec));
        objects.push(object("ValidatingAdmissionPolicyBinding", action, binding));
    }
    Ok(objects)
}

fn resource_rule(group: &str, resources: &[&str]) -> Value {
    json!({
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": resources,
    })
}

fn object(kind: &str, action: Action, spec: Value) -> Value {
    let metadata =
        json!({"name": action.to_string(), "labels": {"app.kubernetes.io/name": "mountwarden"}});
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
}
