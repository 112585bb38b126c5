//! `mountwarden policy export`.

use anyhow::Result;
use mountwarden_console::output::{self, Outcome};
use mountwarden_policy::ascii_json;
use serde_json::{Value, json};

use super::Choice;
use crate::machine::Machine;

/// Unless told otherwise, `kubectl apply` keeps a copy of an object among its annotations.
const MAX_ANNOTATION_BYTES: usize = 250 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print ValidatingAdmissionPolicies and their bindings, for kubectl apply
    Admission {
        #[command(flatten)]
        policy: Choice,
        /// Where mountwarden's own pods run. Nothing there is ever refused
        #[arg(long, value_name = "NAMESPACE", default_value = "mountwarden", value_parser = namespace)]
        own_namespace: String,
        /// Print them as one JSON List
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self, machine: &dyn Machine) -> Result<Outcome> {
        let Self::Admission { policy, own_namespace, json } = self;
        let objects = mountwarden_cel::export(&policy.load(machine)?, &own_namespace)?;
        if objects.iter().any(|object| object.to_string().len() > MAX_ANNOTATION_BYTES) {
            output::note("a policy of this size needs kubectl apply --server-side");
        }
        if json {
            output::json_line(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?;
        } else {
            for object in &objects {
                output::line(format!("---{}", yaml(object, "\n")))?;
            }
        }
        Ok(Outcome::Fine)
    }
}

fn namespace(name: &str) -> Result<String, &'static str> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    match is_plain && (1..=63).contains(&name.len()) && name.trim_matches('-') == name {
        true => Ok(name.into()),
        false => Err("no namespace can have that name"),
    }
}

/// What follows a key's colon or an item's dash. `margin` starts a line at that depth.
///
/// Keys are our own, and CEL is printable ASCII in lines. So a block holds it as it is.
fn yaml(value: &Value, margin: &str) -> String {
    let deeper = format!("{margin}  ");
    match value {
        Value::Object(fields) => {
            let name_first = |(key, _): &(&String, _)| *key != "name";
            let mut fields = Vec::from_iter(fields);
            fields.sort_by_key(name_first);
            let line = |(key, value)| format!("{margin}{key}:{}", yaml(value, &deeper));
            fields.into_iter().map(line).collect()
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            let line = |item| format!("{margin}- {}", yaml(item, &deeper).trim_start());
            items.iter().map(line).collect()
        }
        Value::String(text) if text.contains('\n') => {
            format!(" |-{margin}{}", text.replace('\n', margin))
        }
        _ => format!(" {}", ascii_json(&value.to_string())),
    }
}
