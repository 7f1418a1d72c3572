//! A real containerd in a confinement, with one image and no cgroups.

use crate::{Confinement, Daemon};

/// Makes and imports an image that holds the machine's own `sleep` and `cat`, with their libraries.
const IMPORT_IMAGE: &str = r#"
    mkdir /tmp/image && cd /tmp/image
    libraries=$(ldd /bin/sleep /bin/cat | grep -o '[[:space:]]/[^ ]*' | sort -u)
    tar --create --dereference --hard-dereference --file layer.tar /bin/sleep /bin/cat $libraries
    digest=$(sha256sum layer.tar | cut -d ' ' -f 1)
    architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
    printf '{"architecture": "%s", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["%s"]},
        "config": {"Entrypoint": ["/bin/sleep", "infinity"]}}' \
        "$architecture" "sha256:$digest" >config.json
    printf '[{"Config": "config.json", "RepoTags": ["%s"], "Layers": ["layer.tar"]}]' \
        "$IMAGE" >manifest.json
    tar --create --file ../image.tar config.json manifest.json layer.tar
    ctr --namespace k8s.io images import --snapshotter native ../image.tar
"#;

/// A network with only `loopback` makes a Node Ready, and needs no plugin while every pod uses the
/// host's network.
const CNI_NETWORK: &str =
    r#"{"cniVersion": "0.3.1", "name": "loopback", "plugins": [{"type": "loopback"}]}"#;

/// The container runtime of a confined kubelet. It runs until this is dropped.
pub struct Containerd {
    _daemon: Daemon,
}

impl Containerd {
    /// The programs that the confinement must have.
    pub const PROGRAMS: [&str; 4] = ["containerd", "containerd-shim-runc-v2", "ctr", "runc"];
    pub const ENDPOINT: &str = "unix:///run/containerd/containerd.sock";
    /// The only image. It sleeps for ever, also serves as the sandbox image, and has `/bin/cat`.
    pub const IMAGE: &str = "localhost/sleep:1";

    /// Returns when containerd has the image.
    pub fn start(host: &Confinement) -> Self {
        let image = Self::IMAGE;
        let config = format!(
            r#"version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{image}"
            disable_cgroup = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            restrict_oom_score_adj = true
            [plugins."io.containerd.grpc.v1.cri".containerd]
            snapshotter = "native"
            [plugins."io.containerd.grpc.v1.cri".cni]
            bin_dir = "/var/lib/cni/bin"
            "#
        );
        host.write("/etc/containerd/config.toml", &config);
        host.write("/etc/cni/net.d/loopback.conflist", CNI_NETWORK);
        let daemon =
            Daemon::spawn(format!("containerd {}", host.name()), host.command("containerd"));
        daemon.wait_until_ready(|| daemon.log().contains("containerd successfully booted"));
        host.shell(&format!("IMAGE={image}\n{IMPORT_IMAGE}"));
        Self { _daemon: daemon }
    }
}
