//! Debian's own servers, each as a hardened pod runs it.

use crate::{
    Container, Containerd, Image, Pod, RunningContainer, RunningPod, Shell, eventually, mount, sh,
};

pub struct Server {
    pub name: &'static str,
    /// A user of the image's.
    user: &'static str,
    /// Each gets an emptyDir.
    pub paths: &'static str,
    pub command: &'static str,
    pub request: &'static str,
    pub answer: &'static str,
    /// From its last words on bare emptyDirs.
    pub complaint: &'static str,
    pub sysctls: &'static [(&'static str, &'static str)],
}

const LOW_PORTS: &[(&str, &str)] = &[("net.ipv4.ip_unprivileged_port_start", "80")];

pub const NGINX: Server = Server {
    name: "nginx",
    user: "www-data",
    paths: "/run,/var/lib/nginx,/var/log",
    command: "exec /usr/sbin/nginx -g 'daemon off;'",
    // In an image with both, the index is Apache's.
    request: "wget -qO- http://127.0.0.1/index.nginx-debian.html",
    answer: "Welcome to nginx!",
    complaint: "/var/log/nginx",
    sysctls: LOW_PORTS,
};

pub const APACHE: Server = Server {
    name: "apache",
    user: "www-data",
    paths: "/run,/var/log",
    command: "exec /usr/sbin/apache2ctl -D FOREGROUND",
    request: "wget -qO- http://127.0.0.1/",
    answer: "Apache2 Debian Default Page",
    complaint: "mktemp",
    sysctls: LOW_PORTS,
};

pub const POSTGRESQL: Server = Server {
    name: "postgresql",
    user: "postgres",
    paths: "/run,/var/lib/postgresql",
    command: "exec /usr/lib/postgresql/*/bin/postgres -D /etc/postgresql/*/main",
    request: "/usr/lib/postgresql/*/bin/psql -qAt \
              -c \"create table notes as select 'a row in a new table'\" -c checkpoint -c 'table notes'",
    answer: "a row in a new table",
    complaint: "/var/lib/postgresql",
    sysctls: &[],
};

pub const REDIS: Server = Server {
    name: "redis",
    user: "redis",
    paths: "/var/lib/redis,/var/log",
    command: "exec redis-server /etc/redis/redis.conf --daemonize no",
    request: "redis-cli -e set note kept; redis-cli -e save; redis-cli -e get note",
    answer: "OK\nOK\nkept",
    complaint: "log file",
    sysctls: &[],
};

impl Server {
    /// `image` is [`Image::with_servers`].
    pub fn start<'a>(
        &self,
        engine: &'a Containerd,
        pod: Pod,
        image: &Image,
    ) -> (RunningPod<'a>, RunningContainer) {
        self.start_on(engine, pod, image, "true")
    }

    /// `prepare` runs on the node, with each emptyDir as its last argument.
    pub fn start_on<'a>(
        &self,
        engine: &'a Containerd,
        pod: Pod,
        image: &Image,
        prepare: &str,
    ) -> (RunningPod<'a>, RunningContainer) {
        let pod = engine.pod(Pod { sysctls: self.sysctls.into(), ..pod });
        let volume = |path: &str| {
            let dir = pod.empty_dir(&path[1..].replace('/', "-"));
            sh(&format!("{prepare} {dir}"));
            mount(&dir, path)
        };
        let mounts = self.paths.split(',').map(volume).collect();
        let container =
            Container { image: image.clone(), user: self.uid(), mounts, ..Container::hardened() };
        let app = pod.start(&container.running(self.command));
        (pod, app)
    }

    pub fn uid(&self) -> u32 {
        let layer = crate::node::tools().join("servers/layer.tar");
        let users = format!("tar -xOf '{}' ./etc/passwd", layer.display());
        sh(&format!("{users} | awk -F : '$1 == \"{}\" {{ print $3 }}'", self.user)).parse().unwrap()
    }

    /// Waits until it serves a request, and returns the right answer.
    pub fn ask(&self, app: &RunningContainer) -> String {
        let mut answer = None;
        eventually(&format!("{} answers", self.name), || {
            assert_eq!(app.exit_code(), None, "{} has died: {}", self.name, app.output());
            answer = app.try_sh(self.request).ok();
            answer.is_some()
        });
        answer.inspect(|text| crate::assert_contains(text, &[self.answer])).unwrap()
    }
}
