//! As much of the Container Runtime Interface, version 1, as it takes to stand in for a kubelet.

use std::collections::HashMap;

use mountwarden_grpc::Error;
use prost::Message;

use crate::shell::TIMEOUT;

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = [$($encoding:tt)+]),* $(,)? })+) => {$(
        #[derive(Clone, PartialEq, Message)]
        pub struct $name { $(#[prost($($encoding)+)] pub $field: $type),* }
    )+};
}

messages! {
    Id { id: String = [string, tag = "1"] }
    Number { value: i64 = [int64, tag = "1"] }
    Pair { key: String = [string, tag = "1"], value: String = [string, tag = "2"] }
    RunPodSandbox {
        config: Option<SandboxConfig> = [message, optional, tag = "1"],
        handler: String = [string, tag = "2"],
    }
    SandboxConfig {
        metadata: Option<SandboxMetadata> = [message, optional, tag = "1"],
        hostname: String = [string, tag = "2"],
        log_directory: String = [string, tag = "3"],
        labels: HashMap<String, String> = [map = "string, string", tag = "6"],
        annotations: HashMap<String, String> = [map = "string, string", tag = "7"],
        linux: Option<LinuxSandbox> = [message, optional, tag = "8"],
    }
    SandboxMetadata {
        name: String = [string, tag = "1"],
        uid: String = [string, tag = "2"],
        namespace: String = [string, tag = "3"],
    }
    LinuxSandbox {
        security: Option<SandboxSecurity> = [message, optional, tag = "2"],
        sysctls: HashMap<String, String> = [map = "string, string", tag = "3"],
    }
    SandboxSecurity {
        namespaces: Option<Namespaces> = [message, optional, tag = "1"],
        privileged: bool = [bool, tag = "6"],
    }
    Namespaces { network: i32 = [int32, tag = "1"], pid: i32 = [int32, tag = "2"], ipc: i32 = [int32, tag = "3"] }
    CreateContainer {
        sandbox_id: String = [string, tag = "1"],
        config: Option<ContainerConfig> = [message, optional, tag = "2"],
        sandbox: Option<SandboxConfig> = [message, optional, tag = "3"],
    }
    ContainerConfig {
        metadata: Option<ContainerMetadata> = [message, optional, tag = "1"],
        image: Option<Id> = [message, optional, tag = "2"],
        command: Vec<String> = [string, repeated, tag = "3"],
        env: Vec<Pair> = [message, repeated, tag = "6"],
        mounts: Vec<Mount> = [message, repeated, tag = "7"],
        devices: Vec<Device> = [message, repeated, tag = "8"],
        labels: HashMap<String, String> = [map = "string, string", tag = "9"],
        log_path: String = [string, tag = "11"],
        linux: Option<LinuxContainer> = [message, optional, tag = "15"],
    }
    ContainerMetadata { name: String = [string, tag = "1"], attempt: u32 = [uint32, tag = "2"] }
    Mount {
        container_path: String = [string, tag = "1"],
        host_path: String = [string, tag = "2"],
        read_only: bool = [bool, tag = "3"],
        propagation: i32 = [int32, tag = "5"],
    }
    Device {
        container_path: String = [string, tag = "1"],
        host_path: String = [string, tag = "2"],
        permissions: String = [string, tag = "3"],
    }
    LinuxContainer { security: Option<ContainerSecurity> = [message, optional, tag = "2"] }
    ContainerSecurity {
        capabilities: Option<Capabilities> = [message, optional, tag = "1"],
        privileged: bool = [bool, tag = "2"],
        namespaces: Option<Namespaces> = [message, optional, tag = "3"],
        user: Option<Number> = [message, optional, tag = "5"],
        read_only_root: bool = [bool, tag = "7"],
        no_new_privileges: bool = [bool, tag = "11"],
        masked_paths: Vec<String> = [string, repeated, tag = "13"],
        read_only_paths: Vec<String> = [string, repeated, tag = "14"],
        seccomp: Option<Number> = [message, optional, tag = "15"],
    }
    Capabilities { add: Vec<String> = [string, repeated, tag = "1"], drop: Vec<String> = [string, repeated, tag = "2"] }
    ExecSync {
        id: String = [string, tag = "1"],
        command: Vec<String> = [string, repeated, tag = "2"],
        timeout: i64 = [int64, tag = "3"],
    }
    ExecResult {
        stdout: Vec<u8> = [bytes = "vec", tag = "1"],
        stderr: Vec<u8> = [bytes = "vec", tag = "2"],
        exit_code: i32 = [int32, tag = "3"],
    }
    StatusResult { status: Option<Status> = [message, optional, tag = "1"] }
    Status { state: i32 = [int32, tag = "3"], exit_code: i32 = [int32, tag = "7"] }
}

pub const NAMESPACE_OF_POD: i32 = 0;
pub const NAMESPACE_OF_CONTAINER: i32 = 1;
pub const NAMESPACE_OF_NODE: i32 = 2;
pub const SECCOMP_RUNTIME_DEFAULT: i64 = 0;
pub const SECCOMP_UNCONFINED: i64 = 1;
pub const STATE_EXITED: i32 = 2;

/// One gRPC call. The error is the message that a kubelet would put in the pod's events.
pub fn call<R: Message + Default>(
    socket: &str,
    method: &str,
    request: &impl Message,
) -> Result<R, String> {
    let method = format!("runtime.v1.RuntimeService/{method}");
    mountwarden_grpc::call(socket.as_ref(), &method, request, TIMEOUT).map_err(|error| {
        assert!(!matches!(error, Error::Timeout(_)), "{method} hung");
        error.to_string()
    })
}
