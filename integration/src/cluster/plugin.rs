//! A kubelet plugin that runs in the test. ssh carries its socket into the guest.

use h2::RecvStream;
use h2::server::SendResponse;
use prost::Message;
use prost::bytes::Bytes;
use tokio::net::UnixListener;

use super::guest::NAME;
use super::{Guest, Worker};
use crate::shell::{Outcome, Shell, sh, try_sh};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Takes a gRPC method's name and its request, and returns the reply.
pub type Handler = fn(&str, &[u8]) -> Result<Vec<u8>, String>;

#[derive(Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "4")]
    version: String,
}

/// The reply to `GetInfo`, by which the kubelet registers a plugin.
pub fn plugin_info(kind: &str, name: &str, version: &str) -> Vec<u8> {
    PluginInfo { kind: kind.into(), name: name.into(), version: version.into() }.encode_to_vec()
}

/// Its socket goes when it is dropped.
pub struct Plugin {
    socket: String,
    forward: String,
}

impl Plugin {
    /// Answers calls of one request and one reply at `socket`, a path on the worker.
    ///
    /// Put an `@` in its name. The kubelet gives the escaped path as the HTTP/2 authority, and h2
    /// takes escapes only before an `@`.
    pub fn serve(_: &Worker, socket: &str, handler: Handler) -> Self {
        let local = format!("/run/node/plugin-{:x}", fastrand::u64(..));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let listener = runtime.block_on(async { UnixListener::bind(&local).unwrap() });
        std::thread::spawn(move || runtime.block_on(accept(listener, handler)));
        let forward = format!("-R {socket}:{local} {NAME}");
        sh(&format!("ssh -O forward {forward}"));
        Self { socket: socket.into(), forward }
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        let _: [Outcome; 2] = [
            Guest.try_sh(&format!("rm {}", self.socket)),
            try_sh(&format!("ssh -O cancel {}", self.forward)),
        ];
    }
}

async fn accept(listener: UnixListener, handler: Handler) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(async move {
            let mut connection = h2::server::handshake(stream).await?;
            while let Some((request, reply)) = connection.accept().await.transpose()? {
                tokio::spawn(answer(request, reply, handler));
            }
            Ok::<(), Failure>(())
        });
    }
}

async fn answer(
    request: http::Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    handler: Handler,
) -> Result<(), Failure> {
    let (head, mut stream) = request.into_parts();
    let mut body = Vec::new();
    while let Some(chunk) = stream.data().await.transpose()? {
        body.extend(chunk);
    }
    let method = head.uri.path().rsplit('/').next().unwrap().to_owned();
    let is_watch = method == "ListAndWatch";
    let outcome = tokio::task::spawn_blocking(move || handler(&method, &body[5..])).await?;

    let head = http::Response::builder().header("content-type", "application/grpc").body(())?;
    let mut stream = reply.send_response(head, false)?;
    let mut trailers = http::HeaderMap::new();
    match outcome {
        Ok(message) => {
            let frame = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
            stream.send_data(frame.into(), false)?;
            if is_watch {
                // The kubelet takes the end of this stream for the end of the plugin.
                std::future::poll_fn(|context| stream.poll_reset(context)).await?;
            }
            trailers.insert("grpc-status", 0.into());
        }
        Err(error) => {
            trailers.insert("grpc-status", 13.into());
            trailers.insert("grpc-message", error.escape_default().to_string().parse()?);
        }
    }
    Ok(stream.send_trailers(trailers)?)
}
