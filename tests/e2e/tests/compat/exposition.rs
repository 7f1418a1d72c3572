//! Reads the metrics port.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use hawser_rig::WAIT_TIMEOUT;
use serde_json::{Value, json};

/// Returns the `status`, `content_type` and `body` of the reply to a request such as `GET /livez`.
pub(crate) fn request(address: SocketAddr, request: &str) -> Value {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let request = format!("{request} HTTP/1.1\r\nHost: hawser\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();

    let (head, body) = reply.split_once("\r\n\r\n").expect("an HTTP reply");
    let head = head.to_lowercase();
    let status: u16 = head.split(' ').nth(1).unwrap().parse().unwrap();
    let content_type = head.lines().find_map(|line| line.strip_prefix("content-type: "));
    json!({"status": status, "content_type": content_type, "body": body})
}

/// Returns the `type` of each metric, and for each of its `samples` the values of each label.
pub(crate) fn scrape(address: SocketAddr) -> Value {
    let reply = request(address, "GET /metrics");
    let mut metrics = json!({});
    let mut metric = "";
    for line in reply["body"].as_str().unwrap().lines() {
        if let Some(declaration) = line.strip_prefix("# TYPE ") {
            let (name, kind) = declaration.split_once(' ').unwrap();
            metric = name;
            metrics[metric] = json!({"type": kind, "samples": {}});
        } else if !line.starts_with('#') {
            add_sample(&mut metrics[metric]["samples"], line);
        }
    }
    metrics
}

fn add_sample(samples: &mut Value, line: &str) {
    let (series, _value) = line.rsplit_once(' ').unwrap();
    let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
    let sample = samples.as_object_mut().unwrap().entry(name).or_insert(json!({}));
    for pair in labels.split_terminator(',') {
        let (label, value) = pair.split_once('=').unwrap();
        let values = sample.as_object_mut().unwrap().entry(label).or_insert(json!([]));
        let values = values.as_array_mut().unwrap();
        let value = json!(value.trim_matches('"'));
        if !values.contains(&value) {
            values.push(value);
        }
    }
}
