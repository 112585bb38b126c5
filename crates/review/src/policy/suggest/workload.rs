//! The pattern that fits a pod's successors, and its like on other nodes.

use mountwarden_policy::Pod;

/// The kubelet gives a static pod a hash for its uid, where the API server's have dashes.
pub fn is_static(pod: &Pod) -> Option<bool> {
    pod.uid.as_ref().map(|uid| !uid.contains('-'))
}

pub fn pattern(pod: &Pod, node_names: &[String]) -> Option<String> {
    let name = pod.name.as_deref()?;
    // A static pod's name ends in the node's, to which a cloud may have added its domain.
    let before = |node: &String| {
        let suffix = format!("-{node}");
        name.strip_suffix(&suffix).or_else(|| Some(name.rsplit_once(&format!("{suffix}."))?.0))
    };
    Some(match node_names.iter().find_map(before).filter(|_| is_static(pod) != Some(false)) {
        Some(manifest) => format!("{manifest}-*"),
        None => of_controller(name),
    })
}

/// A controller's next pod has another suffix: five characters, after a hash for a Deployment
/// and a number for a CronJob. Kubernetes draws them from an alphabet without vowels.
fn of_controller(pod: &str) -> String {
    let is_generated = |part: &str| part.chars().all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c));
    let Some((owner, _)) =
        pod.rsplit_once('-').filter(|(_, last)| last.len() == 5 && is_generated(last))
    else {
        return pod.to_owned();
    };
    let is_revision = |part: &str| {
        (8..=10).contains(&part.len())
            && (is_generated(part) || part.chars().all(|c| c.is_ascii_digit()))
    };
    let workload = owner
        .rsplit_once('-')
        .filter(|(_, last)| is_revision(last))
        .map_or(owner, |(name, _)| name);
    format!("{workload}-*")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_generated_suffix_becomes_a_wildcard() {
        for (pod, pattern) in [
            ("web-7d4b9c6f5d-x7k2p", "web-*"),
            ("node-agent-x7k2p", "node-agent-*"),
            ("backup-29012345-x7k2p", "backup-*"),
            ("db-0", "db-0"),
            ("kube-proxy", "kube-proxy"),
        ] {
            assert_eq!(of_controller(pod), pattern);
        }
    }

    #[test]
    fn a_nodes_name_becomes_a_wildcard_unless_the_api_server_named_the_pod() {
        for (name, uid, expected) in [
            ("proxy-worker-1", Some("9f86d081"), "proxy-*"),
            ("proxy-worker-1.ec2.internal", Some("9f86d081"), "proxy-*"),
            ("proxy-worker-1", None, "proxy-*"),
            ("proxy-worker-1", Some("9f86-d081"), "proxy-worker-1"),
            ("proxy-worker-10", Some("9f86d081"), "proxy-worker-10"),
        ] {
            let pod = Pod { name: Some(name.into()), uid: uid.map(Into::into), ..Pod::default() };
            assert_eq!(pattern(&pod, &["worker-1".into()]).unwrap(), expected);
        }
    }
}
