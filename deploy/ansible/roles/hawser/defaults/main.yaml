# The path of the .deb or .rpm on the control machine. It must be given.
hawser_package: ""

# The contents of /etc/hawser/hawser.toml. This suits any RKE2 or k3s node.
hawser_config: |
  node = true

# The control socket, if a node runs several instances or the configuration names one.
hawser_control: ""

# How often to look, 2 s apart, whether hawser serves. Reclaiming a node's connections takes up to 30 s.
hawser_verify_attempts: 45

# Each release, which is a package and a configuration, is kept on the node for a rollback.
hawser_releases: /var/cache/hawser
