# Brings the node to the release in hawser_release. The configuration is written first, so that each
# binary starts with the file that was meant for it.
- name: Make the configuration's directory
  ansible.builtin.file: {path: /etc/hawser, state: directory, mode: "0755"}

- name: Put the configuration in place
  ansible.builtin.copy:
    src: "{{ hawser_release }}/hawser.toml"
    remote_src: true
    dest: /etc/hawser/hawser.toml
    mode: "0644"
  register: hawser_configured

# Ansible's package modules need the package manager's Python bindings, which a small node may lack.
# The package's own script hands a running hawser's connections to the new binary.
- name: Install the package, unless that version is installed
  ansible.builtin.shell:
    chdir: "{{ hawser_release }}"
    cmd: |
      set -e
      for package in *.deb *.rpm; do
          case $package in
          \**) continue ;;
          *.deb)
              wanted="install ok installed $(dpkg-deb --field "$package" Version)"
              [ "$(dpkg-query --show --showformat '${Status} ${Version}' hawser)" != "$wanted" ] || exit 0
              dpkg --install --force-confold "$package" >&2 ;;
          *.rpm)
              [ "$(rpm --query hawser)" != "$(rpm --query --package "$package")" ] || exit 0
              rpm --upgrade --oldpackage "$package" >&2 ;;
          esac
          echo changed
      done
  register: hawser_installed
  changed_when: hawser_installed.stdout == 'changed'

# Unlike a restart, an upgrade keeps every connection. Unlike a reload, it applies every key.
- name: Apply a changed configuration to a running hawser
  ansible.builtin.shell: |
    if systemctl is-active --quiet hawser; then
        hawser upgrade {{ '--control ' ~ hawser_control | quote if hawser_control else '' }}
    fi
  when: hawser_configured is changed and hawser_installed is not changed

- name: Enable and start the service
  ansible.builtin.systemd: {name: hawser, enabled: true, state: started}
