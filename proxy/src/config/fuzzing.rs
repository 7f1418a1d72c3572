//! The TOML file, and the parsers of single values.

use std::path::Path;

use super::{Listen, file, values};

pub fn config(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Ok(file) = file::parse(Path::new("hawser.toml"), text) {
        // Each key was accepted alone, so that a mistake has a line.
        file.top.parse().unwrap();
        for service in file.services {
            service.layer.over(&file.top).parse().unwrap();
        }
    }
    if let Ok(listen) = text.parse::<Listen>() {
        assert_eq!(listen.to_string().parse(), Ok(listen));
    }
    if let Ok(path) = values::probe_path(text) {
        path.parse::<hyper::Uri>().expect("a probe could not ask for this path");
    }
    let _ = (values::backend(text), values::failover_after(text), values::metrics(text));
}
