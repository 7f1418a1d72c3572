//! Checks that the rig's faults take effect. Otherwise, tests that expect hawser to ignore a fault
//! would prove nothing.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use hawser_rig::{Host, Network, WAIT_TIMEOUT};

const PORT: u16 = 7;

fn client_and_echo_server() -> (Host, Host) {
    let network = Network::new();
    let client = network.host();
    let server = network.host();
    let listener = server.enter(|| TcpListener::bind(server.address(PORT))).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
    (client, server)
}

fn connect(client: &Host, server: &Host) -> io::Result<TcpStream> {
    client.enter(|| TcpStream::connect_timeout(&server.address(PORT), WAIT_TIMEOUT))
}

fn echoes(mut stream: &TcpStream, timeout: Duration) -> bool {
    stream.set_read_timeout(Some(timeout)).unwrap();
    stream.write_all(b"x").and_then(|()| stream.read_exact(&mut [0])).is_ok()
}

#[test]
#[ignore = "needs root, ip and nft"]
fn each_fault_hits_its_target_and_heals() {
    let (client, server) = client_and_echo_server();
    let first = connect(&client, &server).unwrap();
    let second = connect(&client, &server).unwrap();
    let moment = Duration::from_millis(300);
    assert!(client.connections().contains(&(first.local_addr().unwrap(), server.address(PORT))));

    client.drop_flow(first.local_addr().unwrap().port());
    assert!(!echoes(&first, moment) && echoes(&second, WAIT_TIMEOUT));
    client.heal();
    assert!(echoes(&first, WAIT_TIMEOUT));

    server.power_off();
    assert!(!echoes(&second, moment));
    server.heal();
    assert!(echoes(&second, WAIT_TIMEOUT));

    client.reject_outgoing(PORT);
    assert_eq!(connect(&client, &server).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    client.heal();
    server.reject_incoming(PORT);
    assert_eq!(connect(&client, &server).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    server.heal();
    connect(&client, &server).unwrap();
}

#[test]
#[ignore = "needs root, ip, nft and vde"]
fn a_slow_lossy_link_delays_and_drops() {
    let (client, server) = client_and_echo_server();
    client.delay(Duration::from_millis(100));
    let stream = connect(&client, &server).unwrap();
    let start = Instant::now();
    assert!(echoes(&stream, WAIT_TIMEOUT));
    assert!(start.elapsed() >= Duration::from_millis(195), "{:?}", start.elapsed());

    client.lose_packets(30);
    let bind = |host: &Host| host.enter(|| UdpSocket::bind(host.address(PORT))).unwrap();
    let sender = bind(&client);
    let receiver = bind(&server);
    for _ in 0..200 {
        sender.send_to(b"x", server.address(PORT)).unwrap();
        thread::sleep(Duration::from_millis(2));
    }
    receiver.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    let arrived = (0..200).take_while(|_| receiver.recv(&mut [0]).is_ok()).count();
    assert!((105..=175).contains(&arrived), "{arrived} of 200 arrived");
}
