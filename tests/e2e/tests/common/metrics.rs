//! Requests to hawser's metrics port, and parsing of the Prometheus text format.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use hawser_rig::{Hawser, WAIT_TIMEOUT};

use crate::common::log::wait_for_named;

pub(crate) fn metrics_address(hawser: &Hawser) -> SocketAddr {
    wait_for_named(hawser, "metrics").text("address").parse().unwrap()
}

/// Requests `path` from the metrics port, and returns the status and the body.
pub(crate) fn http_get(hawser: &Hawser, path: &str) -> (u16, String) {
    http_get_from(metrics_address(hawser), path)
}

pub(crate) fn http_get_from(address: SocketAddr, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: hawser\r\n\r\n").as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").expect("an HTTP reply");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

/// Returns the sum of the series that begin with `prefix`, or `None` if there are none.
pub(crate) fn sum_series(metrics: &str, prefix: &str) -> Option<f64> {
    let series = metrics.lines().filter(|line| line.starts_with(prefix));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b)
}

pub(crate) fn metric_names(metrics: &str) -> Vec<&str> {
    metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect()
}
