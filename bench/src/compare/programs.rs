//! Finds or builds the programs that hawser is compared with.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};

use super::report::Report;

const GO_RELAY: &str = include_str!("../../go-relay/main.go");

pub(super) fn on_path(program: &str) -> anyhow::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path).map(|directory| directory.join(program));
    places.find(|place| place.is_file()).with_context(|| format!("{program} is not on PATH"))
}

pub(super) fn find_haproxy(report: &mut Report) -> anyhow::Result<PathBuf> {
    let haproxy = on_path("haproxy")?;
    report.programs.insert("haproxy".to_owned(), version(&haproxy, "-v")?);
    Ok(haproxy)
}

pub(super) fn find_nginx(report: &mut Report) -> anyhow::Result<PathBuf> {
    let nginx = on_path("nginx")?;
    let build = output(Command::new(&nginx).arg("-V"))?;
    let is_linked_in = build.split_whitespace().any(|flag| flag == "--with-stream");
    ensure!(is_linked_in || stream_module(&nginx).is_some(), "nginx lacks its stream module");
    report.programs.insert("nginx".to_owned(), version(&nginx, "-v")?);
    Ok(nginx)
}

pub(super) fn build_go_relay(directory: &Path, report: &mut Report) -> anyhow::Result<PathBuf> {
    let go = on_path("go").or_else(|_| go_from_conda_forge())?;
    fs::write(directory.join("main.go"), GO_RELAY)?;
    let mut build = Command::new(&go);
    build.current_dir(directory).envs([("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local")]);
    output(build.args(["build", "-o", "go-relay", "main.go"]))?;
    report.programs.insert("go".to_owned(), version(&go, "version")?);
    Ok(directory.join("go-relay"))
}

/// Installs Go on first use, in the cache directory that `tests/run` uses.
fn go_from_conda_forge() -> anyhow::Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let prefix = cache.context("go is not on PATH")?.join("hawser/go");
    let go = prefix.join("bin/go");
    if !go.exists() {
        let mut micromamba = Command::new(on_path("micromamba").context("go is not on PATH")?);
        eprintln!("installing Go in {}", prefix.display());
        micromamba.args(["create", "--quiet", "--yes", "--prefix"]).arg(&prefix);
        output(micromamba.args(["--override-channels", "--channel", "conda-forge", "go-nocgo"]))?;
    }
    Ok(go)
}

/// Returns the path of nginx's stream module, if it is a separate file. The path is relative to
/// the program, because Debian's packages may have been unpacked anywhere.
pub(super) fn stream_module(nginx: &Path) -> Option<PathBuf> {
    let nginx = nginx.canonicalize().ok()?;
    nginx.parent()?.join("../lib/nginx/modules/ngx_stream_module.so").canonicalize().ok()
}

fn version(program: &Path, flag: &str) -> anyhow::Result<String> {
    let text = output(Command::new(program).arg(flag))?;
    let line = text.lines().next().unwrap_or_default();
    Ok(line.split(" - ").next().unwrap_or(line).to_owned())
}

/// Runs `command`, and returns its standard output followed by its standard error.
fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{command:?} failed: {}", text.trim());
    Ok(text)
}
