//! An image's name, as the engine reports it.

/// `nginx` is `docker.io/library/nginx:latest`.
pub fn as_reported(image: &str) -> String {
    let (registry, path) = match image.split_once('/') {
        Some(("index.docker.io", path)) => ("docker.io", path),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => ("docker.io", image),
    };
    let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
    match path.split_once('@') {
        Some((tagged, digest)) => {
            let name = tagged.split_once(':').map_or(tagged, |(name, _)| name);
            format!("{registry}/{library}{name}@{digest}")
        }
        None if path.contains(':') => format!("{registry}/{library}{path}"),
        None => format!("{registry}/{library}{path}:latest"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_gets_its_registry_and_tag_and_a_digest_outranks_a_tag() {
        for (image, reported) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("nginx:1.27", "docker.io/library/nginx:1.27"),
            ("team/app", "docker.io/team/app:latest"),
            ("index.docker.io/nginx", "docker.io/library/nginx:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("images:5000/app", "images:5000/app:latest"),
            ("images.test/a/b:1@sha256:00", "images.test/a/b@sha256:00"),
        ] {
            assert_eq!(as_reported(image), reported);
        }
    }
}
