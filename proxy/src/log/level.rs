//! The value of `--log-level`.

use std::fmt;
use std::str::FromStr;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;

/// The target of every line of hawser's own begins with this. Libraries' lines are never logged,
/// because they may quote a request's credentials.
pub(super) const OWN_TARGET: &str = "hawser";

/// A `tracing` filter: a level, or a list such as `info,hawser::probe=debug`.
#[derive(Clone, Debug)]
pub(crate) struct LogLevel {
    text: String,
    targets: Targets,
}

#[derive(Debug)]
pub(crate) struct InvalidLogLevel;

impl LogLevel {
    pub(super) fn targets(&self) -> Targets {
        self.targets.clone()
    }
}

impl Default for LogLevel {
    fn default() -> Self {
        let targets = Targets::new().with_target(OWN_TARGET, LevelFilter::INFO);
        Self { text: "info".to_owned(), targets }
    }
}

impl FromStr for LogLevel {
    type Err = InvalidLogLevel;

    fn from_str(text: &str) -> Result<Self, InvalidLogLevel> {
        // `Targets` takes an empty directive for the level `error`.
        let directives: Vec<_> = text.split(',').map(str::trim).collect();
        if directives.iter().any(|directive| directive.is_empty() || directive.ends_with('=')) {
            return Err(InvalidLogLevel);
        }
        let text = directives.join(",");
        let parsed: Targets = text.parse().map_err(|_| InvalidLogLevel)?;
        // It takes any other word for a target, so a mistyped level would be ignored.
        if parsed.iter().any(|(target, _)| !target.starts_with(OWN_TARGET)) {
            return Err(InvalidLogLevel);
        }
        let level = parsed.default_level().unwrap_or(LevelFilter::INFO);
        let targets = Targets::new().with_target(OWN_TARGET, level).with_targets(parsed);
        Ok(Self { text, targets })
    }
}

impl fmt::Display for LogLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    fn shows(filter: &str, target: &str, level: Level) -> bool {
        filter.parse::<LogLevel>().unwrap().targets.would_enable(target, &level)
    }

    #[test]
    fn a_level_applies_to_hawser_and_never_to_a_library() {
        assert!(shows("DEBUG", "hawser_health::monitor", Level::DEBUG));
        assert!(!shows("trace", "h2::codec", Level::ERROR));
        assert!(!shows("warn", "hawser::daemon", Level::INFO));
    }

    #[test]
    fn a_target_changes_only_its_own_lines() {
        assert!(shows("hawser::probe=debug", "hawser::probe", Level::DEBUG));
        assert!(shows("hawser::probe=debug", "hawser::daemon", Level::INFO));
        assert!(!shows("info, hawser::probe=debug", "hawser::dial", Level::DEBUG));
    }

    #[test]
    fn a_mistyped_filter_is_refused() {
        for filter in ["", "verbose", "info,", "h2=trace", "hawser=loud", "hawser="] {
            assert!(filter.parse::<LogLevel>().is_err(), "{filter}");
        }
    }
}
