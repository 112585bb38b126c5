//! One blocking gRPC call over a Unix socket, which is all that it takes to speak to an engine.

use std::path::Path;
use std::time::Duration;

use http::HeaderMap;
use percent_encoding::percent_decode;
use prost::Message;

/// A flag for compression, and the message's length.
const FRAME_HEADER: usize = 5;
/// Four times what a kubelet accepts.
const MAX_REPLY_BYTES: usize = 64 << 20;

pub const NOT_FOUND: u32 = 5;
pub const UNIMPLEMENTED: u32 = 12;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server's own answer.
    #[error("{message}")]
    Status { code: u32, message: String },
    #[error("no answer in {0:?}")]
    Timeout(Duration),
    #[error("{0}")]
    Transport(Cause),
}

impl Error {
    pub fn has_code(&self, wanted: u32) -> bool {
        matches!(self, Self::Status { code, .. } if *code == wanted)
    }
}

fn transport(cause: impl Into<Cause>) -> Error {
    Error::Transport(cause.into())
}

/// Makes one call. `method` is as in `runtime.v1.RuntimeService/Status`.
pub fn call<R: Message + Default>(
    socket: &Path,
    method: &str,
    request: &impl Message,
    timeout: Duration,
) -> Result<R, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let exchange = exchange(socket, method, request.encode_to_vec());
    let reply = runtime
        .map_err(transport)?
        .block_on(async { tokio::time::timeout(timeout, exchange).await });
    let (body, trailers) = reply.map_err(|_| Error::Timeout(timeout))?.map_err(transport)?;
    check_status(&trailers)?;
    match body.split_first_chunk::<FRAME_HEADER>() {
        Some((&[0, a, b, c, d], message))
            if u32::from_be_bytes([a, b, c, d]) as usize == message.len() =>
        {
            R::decode(message).map_err(transport)
        }
        _ => Err(transport("the reply is not one whole message")),
    }
}

fn check_status(trailers: &HeaderMap) -> Result<(), Error> {
    let code = trailers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok());
    let message = trailers.get("grpc-message").map_or(&[][..], |text| text.as_bytes());
    let code = code.ok_or_else(|| transport("the reply has no gRPC status"))?;
    let message = match message {
        [] => format!("gRPC status {code}"),
        text => percent_decode(text).decode_utf8_lossy().into(),
    };
    if code == 0 { Ok(()) } else { Err(Error::Status { code, message }) }
}

async fn exchange(
    socket: &Path,
    method: &str,
    message: Vec<u8>,
) -> Result<(Vec<u8>, HeaderMap), Cause> {
    let stream = tokio::net::UnixStream::connect(socket).await?;
    let (client, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    let head = http::Request::post(format!("http://localhost/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    let (response, mut request) = client.ready().await?.send_request(head.body(())?, false)?;
    let length = u32::try_from(message.len())?.to_be_bytes();
    request.send_data([&[0], &length[..], &message].concat().into(), true)?;

    let (head, mut stream) = response.await?.into_parts();
    // A server that fails at once sends its trailers as its only headers.
    if head.headers.contains_key("grpc-status") {
        return Ok((Vec::new(), head.headers));
    }
    let mut body = Vec::new();
    while let Some(chunk) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(chunk.len())?;
        body.extend(chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(format!("the reply is over {} MiB", MAX_REPLY_BYTES >> 20).into());
        }
    }
    Ok((body, stream.trailers().await?.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HI: &[u8] = b"\0\0\0\0\x04\x0a\x02hi";

    /// No engine can be made to fail after its reply has begun.
    fn reply_of(body: &'static [u8], trailers: &[(&'static str, &str)]) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("socket");
        let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        let trailers = HeaderMap::from_iter(
            trailers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
        );
        let serve = async move {
            let (stream, _) = listener.accept().unwrap();
            stream.set_nonblocking(true).unwrap();
            let stream = tokio::net::UnixStream::from_std(stream).unwrap();
            let mut connection = h2::server::handshake(stream).await.unwrap();
            let (_request, mut respond) = connection.accept().await.unwrap().unwrap();
            let mut reply = respond.send_response(http::Response::new(()), false).unwrap();
            reply.send_data(body.into(), false).unwrap();
            reply.send_trailers(trailers).unwrap();
            connection.accept().await;
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(serve));
        call(&socket, "a/b", &(), Duration::from_secs(30)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_reply_counts_only_if_it_is_whole_and_its_trailers_say_so() {
        let ok = [("grpc-status", "0")];
        assert_eq!(reply_of(HI, &ok).unwrap(), "hi");
        let failed = [("grpc-status", "2"), ("grpc-message", "100%25 full")];
        assert_eq!(reply_of(HI, &failed).unwrap_err(), "100% full");
        assert_eq!(reply_of(HI, &[("other", "")]).unwrap_err(), "the reply has no gRPC status");
        assert_eq!(reply_of(&HI[..5], &ok).unwrap_err(), "the reply is not one whole message");
    }
}
