//! The files of an RKE2 or k3s node, and a hawser command that sees them at their usual paths.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::PathBuf;
use std::process::Command;

use hawser_e2e::Pki;
use hawser_rig::{Host, Identity, Validity, hawser_binary};
use tempfile::TempDir;

/// The binary is opened first, because the mounts may hide it.
const WITH_PRIVATE_FILES: &str = r#"exec 9<"$1" && shift &&
    for place in var/lib run etc; do mount --no-mtab --bind "$0/$place" "/$place" || exit; done &&
    exec /proc/self/fd/9 "$@""#;

pub(crate) struct NodeFiles {
    /// `rke2` or `k3s`.
    pub(crate) program: &'static str,
    root: TempDir,
}

impl NodeFiles {
    /// Installs the distribution, with no unit enabled and no configuration.
    pub(crate) fn new(program: &'static str) -> Self {
        let files = Self { program, root: TempDir::new().unwrap() };
        for directory in ["/run/systemd/units", "/var/lib/hawser"] {
            fs::create_dir_all(files.path(directory)).unwrap();
        }
        files.write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        files.write_units();
        files
    }

    pub(crate) fn write_units(&self) {
        let program = self.program;
        for role in ["agent", "server"] {
            let unit = format!(
                "[Service]\nEnvironmentFile=-/etc/default/%N\nExecStart=/usr/local/bin/{program} \\\n    {role} \\\n\n"
            );
            self.write(&format!("/etc/systemd/system/{}", self.unit(role)), &unit);
        }
    }

    fn unit(&self, role: &str) -> String {
        match (self.program, role) {
            ("k3s", "server") => "k3s.service".to_owned(),
            (program, role) => format!("{program}-{role}.service"),
        }
    }

    pub(crate) fn enable(&self, role: &str) {
        let wants = self.path("/etc/systemd/system/multi-user.target.wants");
        fs::create_dir_all(&wants).unwrap();
        let unit = self.unit(role);
        symlink(format!("/etc/systemd/system/{unit}"), wants.join(unit)).unwrap();
    }

    pub(crate) fn mark_running(&self, role: &str) {
        let link = format!("/run/systemd/units/invocation:{}", self.unit(role));
        symlink("0123456789abcdef", self.path(&link)).unwrap();
    }

    pub(crate) fn write_certificates_of(&self, pki: &Pki, etcd_pki: &Pki) {
        let program = self.program;
        let issue = |pki: &Pki, user: &str| pki.ca.client(user, None, Validity::current());
        let write_pair = |name: &str, identity: &Identity| {
            self.write_data(&format!("{name}.crt"), &identity.cert_pem);
            self.write_data(&format!("{name}.key"), &identity.key_pem);
        };
        self.write_data("agent/server-ca.crt", &pki.ca.pem());
        write_pair("agent/client-kubelet", &pki.client);
        let controller = issue(pki, &format!("system:{program}-controller"));
        write_pair(&format!("agent/client-{program}-controller"), &controller);
        self.write_data("server/tls/etcd/server-ca.crt", &etcd_pki.ca.pem());
        write_pair("server/tls/etcd/client", &issue(etcd_pki, "etcd-client"));
    }

    pub(crate) fn write_kubeconfig(&self, server: &str) {
        let text = format!(
            "apiVersion: v1\nclusters:\n- cluster:\n    server: https://{server}\n  name: local\n\
             contexts:\n- context:\n    cluster: local\n  name: Default\nkind: Config\n"
        );
        self.write_data("agent/kubelet.kubeconfig", &text);
    }

    pub(crate) fn write_data(&self, path: &str, text: &str) {
        self.write(&format!("/var/lib/rancher/{}/{path}", self.program), text);
    }

    /// Replaces the file atomically, so that hawser sees a partial file only when a test writes one
    /// on purpose. The file keeps its owner and mode.
    pub(crate) fn write(&self, path: &str, text: &str) {
        let path = self.path(path);
        let draft = self.path("draft");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, text).unwrap();
        if let Ok(old) = fs::metadata(&path) {
            fs::set_permissions(&draft, old.permissions()).unwrap();
            chown(&draft, Some(old.uid()), None).unwrap();
        }
        fs::rename(draft, path).unwrap();
    }

    /// Returns the real location of the file that hawser sees at `path`.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path.trim_start_matches('/'))
    }

    /// Returns a command that runs hawser in `host`, with these files as its `/etc`, `/run` and
    /// `/var/lib`. `wrapper` is empty, or a command such as `setpriv` that executes its arguments.
    pub(crate) fn launcher(&self, host: &Host, wrapper: &[&str]) -> Command {
        let mut launcher = host.command("env");
        launcher.args(wrapper);
        launcher.args(["unshare", "--mount", "--propagation=private"]);
        launcher.args(["sh", "-c", WITH_PRIVATE_FILES]);
        launcher.arg(self.root.path()).arg(hawser_binary());
        launcher
    }
}
