//! Calls `/filter` on a kept connection. A fuller client would add the same time to berth and to
//! its peer, and so flatter their ratio.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::Value;

use crate::server::{Certificates, provider};

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Caller<'a> {
    stream: BufReader<Box<dyn Stream>>,
    requests: std::iter::Cycle<std::slice::Iter<'a, String>>,
}

pub fn request(body: &str) -> String {
    format!(
        "POST /filter HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

impl<'a> Caller<'a> {
    /// Over TLS if there is a directory of certificates.
    pub fn connect(address: SocketAddr, tls: Option<&Path>, requests: &'a [String]) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
        let stream: Box<dyn Stream> = match tls.map(Certificates::read) {
            None => Box::new(socket),
            Some(Certificates { authority, chain, key }) => {
                let config = ClientConfig::builder_with_provider(provider())
                    .with_safe_default_protocol_versions()
                    .unwrap()
                    .with_root_certificates(authority)
                    .with_client_auth_cert(chain, key)
                    .unwrap();
                let connection = ClientConnection::new(Arc::new(config), address.ip().into());
                Box::new(StreamOwned::new(connection.unwrap(), socket))
            }
        };
        let mut caller = Self { stream: BufReader::new(stream), requests: requests.iter().cycle() };
        // The handshake and first allocations are not what is measured.
        for _ in requests {
            caller.call();
        }
        caller
    }

    /// The round trip of the next request, which must be answered with one node.
    pub fn call(&mut self) -> Duration {
        let (request, start) = (self.requests.next().unwrap(), Instant::now());
        self.stream.get_mut().write_all(request.as_bytes()).unwrap();
        self.stream.get_mut().flush().unwrap();
        let head =
            (&mut self.stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let lengths = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; lengths.last().expect("no reply")];
        self.stream.read_exact(&mut body).unwrap();
        let took = start.elapsed();
        let reply: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(reply["NodeNames"].as_array().map(Vec::len), Some(1), "{reply}");
        took
    }
}
