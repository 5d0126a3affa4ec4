//! An HTTP proxy on loopback that mistreats requests to MinIO.

use super::Bed;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// Answers 503 without passing it on.
    Refuse,
    /// Passes it on, and then answers 500.
    LandAndFail,
    /// Answers that the object exists, without passing it on.
    FalseConflict,
    /// Hangs up without passing it on.
    Drop,
    /// Hangs up half way through the answer.
    CutShort,
    /// Never answers.
    Stall,
}

/// Chooses a fault from a request's head.
type Policy = Box<dyn FnMut(&str) -> Fault + Send>;

pub struct Proxy {
    address: String,
    policy: Arc<Mutex<Policy>>,
    is_stopped: Arc<AtomicBool>,
}

impl Proxy {
    /// Puts a proxy between a bed's commands and its MinIO.
    pub fn insert(bed: &mut Bed) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let upstream = std::mem::replace(&mut bed.endpoint, format!("http://{address}"))
            .replace("http://", "");
        let proxy = Self {
            address,
            policy: Arc::new(Mutex::new(Box::new(|_| Fault::None))),
            is_stopped: Arc::default(),
        };
        let (policy, is_stopped) = (proxy.policy.clone(), proxy.is_stopped.clone());
        std::thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !is_stopped.load(Ordering::SeqCst))
            {
                let (policy, upstream) = (policy.clone(), upstream.clone());
                std::thread::spawn(move || relay(client, &upstream, &policy));
            }
        });
        proxy
    }

    pub fn set(&self, policy: impl FnMut(&str) -> Fault + Send + 'static) {
        *self.policy.lock().unwrap() = Box::new(policy);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

/// Serves one request on each connection.
fn relay(mut client: TcpStream, upstream: &str, policy: &Mutex<Policy>) -> std::io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client.try_clone()?), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let fault = (policy.lock().unwrap())(&head);
    let mut response = Vec::new();
    if matches!(fault, Fault::None | Fault::LandAndFail | Fault::CutShort) {
        let mut server = TcpStream::connect(upstream)?;
        server.write_all(
            &[head.replace("\r\n\r\n", "\r\nconnection: close\r\n\r\n").as_bytes(), &body].concat(),
        )?;
        // MinIO resets the connection after refusing a body that it has not read.
        let _ = server.read_to_end(&mut response);
    }
    let mut answer = |status| {
        write!(client, "HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
    };
    match fault {
        Fault::Refuse => answer("503 Slow Down"),
        Fault::LandAndFail => answer("500 Internal Server Error"),
        Fault::FalseConflict => answer("412 Precondition Failed"),
        Fault::Drop => Ok(()),
        Fault::Stall => reader.read(&mut [0]).map(drop),
        Fault::CutShort => client.write_all(&response[..response.len() / 2]),
        Fault::None => client.write_all(&response),
    }
}
