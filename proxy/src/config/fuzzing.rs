//! The fuzz target for the TOML file and the parsers of single values.

use std::path::Path;

use super::file::ConfigFile;
use super::values::{self, Listen};
use crate::failure::Failure;

pub fn config(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    match ConfigFile::parse(Path::new("hawser.toml"), text) {
        Ok(file) => {
            for service in &file.services {
                service.settings.or(&file.top_level);
            }
        }
        Err(error) => {
            let message = Failure::from(error).to_string();
            assert!(message.starts_with("hawser.toml:"), "the error names no line: {message}");
        }
    }
    if let Ok(listen) = text.parse::<Listen>() {
        assert_eq!(listen.to_string().parse().ok(), Some(listen));
    }
    if let Ok(path) = values::probe_path(text) {
        path.parse::<hyper::Uri>().expect("a probe could not request this path");
    }
    let _ = values::backend(text);
    let _ = values::failover_after(text);
    let _ = values::probe_interval(text);
    let _ = values::metrics(text);
}
