//! Addresses at which a dial fails.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use hawser_rig::wait_until;
use socket2::{Domain, Socket, Type};

/// A port that refuses connections. It stays bound, so the kernel does not assign it to another
/// test.
pub struct RefusingPort {
    pub address: SocketAddr,
    _reservation: Socket,
}

impl RefusingPort {
    pub fn on_loopback() -> Self {
        Self::at((Ipv4Addr::LOCALHOST, 0).into())
    }

    pub fn at(address: SocketAddr) -> Self {
        let socket = bind(address);
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        Self { address, _reservation: socket }
    }

    /// Starts to listen on the port, which refuses connections again once the listener is dropped.
    pub fn listen(&self, backlog: i32) -> TcpListener {
        let socket = bind(self.address);
        socket.listen(backlog).unwrap();
        socket.into()
    }
}

fn bind(address: SocketAddr) -> Socket {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    // A child process that another thread has just forked holds a copy of the previous listener
    // until it calls `exec`.
    wait_until(&format!("{address} to be free"), Duration::from_secs(30), || {
        socket.bind(&address.into()).is_ok()
    });
    socket
}

/// A port that never answers a dial: the kernel drops SYNs while an accept queue is full.
pub struct SilentPort {
    pub address: SocketAddr,
    _listener: TcpListener,
    _queued: TcpStream,
}

impl SilentPort {
    pub fn on_loopback() -> Self {
        let port = RefusingPort::on_loopback();
        let listener = port.listen(0);
        let queued = TcpStream::connect(port.address).unwrap();
        Self { address: port.address, _listener: listener, _queued: queued }
    }
}
