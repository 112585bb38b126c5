//! A plugin's side of the Node Resource Interface of containerd and CRI-O.
//!
//! It subscribes only to the creation of containers. So it cannot refuse a sandbox,
//! after which containerd may be unable to restart.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use prost::Message;

use crate::messages::{
    CreateContainer, Created, Engine, RegisterPlugin, Subscription, Synchronize, Synchronized,
};
use crate::plugin::Plugin;
use crate::wire::{self, Assembler, Packet, Request, Response, Status};

const CREATE_CONTAINER_EVENT: i32 = 1 << 3;
const VALIDATE_ADJUSTMENT_EVENT: i32 = 1 << 13;
const PERMISSION_DENIED: i32 = 7;
const UNIMPLEMENTED: i32 = 12;

/// The engines' own, for a request that names none.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
/// For the rest of a frame, and for a write.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    pub socket: UnixStream,
    assembler: Assembler,
    engine: Engine,
}

impl Connection {
    /// Connects and registers. Plugins are called in the order of their `index`, which is two digits.
    pub fn open(socket: &Path, name: &str, index: &str) -> io::Result<Self> {
        let mut socket = UnixStream::connect(socket)?;
        socket.set_read_timeout(Some(SOCKET_TIMEOUT))?;
        socket.set_write_timeout(Some(SOCKET_TIMEOUT))?;
        let request = Request {
            service: "nri.pkg.api.v1alpha1.Runtime".into(),
            method: "RegisterPlugin".into(),
            payload: RegisterPlugin { name: name.into(), index: index.into() }.encode_to_vec(),
            timeout_nanos: 0,
        };
        let body = request.encode_to_vec();
        Packet { channel: wire::ENGINE_CHANNEL, stream: 1, kind: wire::REQUEST, body }
            .write_to(&mut socket)?;
        Ok(Self { socket, assembler: Assembler::default(), engine: Engine::default() })
    }

    /// Answers what a readable socket has. After an error, the connection is of no more use.
    pub fn serve(&mut self, plugin: &mut Plugin) -> io::Result<()> {
        for Packet { channel, stream, kind, body } in self.assembler.read_frame(&mut self.socket)? {
            match (channel, kind) {
                (wire::PLUGIN_CHANNEL, wire::REQUEST) => {
                    self.answer(stream, &Request::decode(&*body)?, plugin)?;
                }
                (wire::ENGINE_CHANNEL, wire::RESPONSE) => {
                    if let Some(Status { code: 1.., message }) = Response::decode(&*body)?.status {
                        return Err(io::Error::other(format!("it rejects the plugin: {message}")));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn answer(&mut self, stream: u32, call: &Request, plugin: &mut Plugin) -> io::Result<()> {
        let (payload, mut is_synchronized) = (&*call.payload, false);
        let reply = match &*call.method {
            "Configure" => {
                self.engine = Engine::decode(payload)?;
                let more =
                    if plugin.validates(&self.engine) { VALIDATE_ADJUSTMENT_EVENT } else { 0 };
                Ok(Subscription { events: CREATE_CONTAINER_EVENT | more }.encode_to_vec())
            }
            "Synchronize" => {
                let Synchronize { more } = Synchronize::decode(payload)?;
                is_synchronized = !more;
                Ok(Synchronized { more }.encode_to_vec())
            }
            "CreateContainer" => {
                create(call, plugin).map_err(|message| Status { code: PERMISSION_DENIED, message })
            }
            "ValidateContainerAdjustment" | "Shutdown" => Ok(Vec::new()),
            other => Err(Status { code: UNIMPLEMENTED, message: format!("no method {other}") }),
        };
        let response = match reply {
            Ok(payload) => Response { status: Some(Status::default()), payload },
            Err(status) => Response { status: Some(status), payload: Vec::new() },
        };
        let body = response.encode_to_vec();
        Packet { channel: wire::PLUGIN_CHANNEL, stream, kind: wire::RESPONSE, body }
            .write_to(&mut self.socket)?;
        if is_synchronized {
            plugin.synchronized(&self.engine);
        }
        Ok(())
    }
}

fn create(call: &Request, plugin: &mut Plugin) -> Result<Vec<u8>, String> {
    let timeout = match call.timeout_nanos {
        0 => DEFAULT_TIMEOUT,
        nanos => Duration::from_nanos(nanos),
    };
    // What cannot be decoded is left to the hook.
    let request = CreateContainer::decode(&*call.payload).unwrap_or_default();
    let reply = Created { adjustment: plugin.create(request, timeout)? }.encode_to_vec();
    // Sending it could cost the connection, and the container would then start unjudged.
    if reply.len() > wire::MAX_SEND_BYTES {
        let limit = wire::MAX_SEND_BYTES >> 10;
        return Err(format!(
            "the pod's annotations for the plugin are past the limit of {limit} KiB"
        ));
    }
    Ok(reply)
}
