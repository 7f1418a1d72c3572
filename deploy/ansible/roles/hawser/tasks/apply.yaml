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
# Contents are compared, because two builds can have the same version.
- name: Install the package, unless it is installed
  ansible.builtin.shell:
    chdir: "{{ hawser_release }}"
    cmd: |
      set -e
      for package in *.deb *.rpm; do
          case $package in
          \**) continue ;;
          *.deb)
              wanted="install ok installed $(dpkg-deb --field "$package" Version)"
              wanted="$wanted $(dpkg-deb --fsys-tarfile "$package" | tar -xO --wildcards '*usr/bin/hawser' | cksum)"
              found=$(dpkg-query --show --showformat '${Status} ${Version} ' hawser && cksum </usr/bin/hawser) || true
              [ "$found" != "$wanted" ] || exit 0
              dpkg --install --force-confold "$package" >&2 ;;
          *.rpm)
              wanted=$(rpm --query --queryformat '%{SHA256HEADER}' --package "$package")
              found=$(rpm --query --queryformat '%{SHA256HEADER}' hawser) || true
              if [ "$found" = "$wanted" ] && ! rpm --verify hawser | grep -q /usr/bin/hawser; then exit; fi
              rpm --upgrade --force "$package" >&2 ;;
          esac
          echo changed
      done
  register: hawser_installed
  changed_when: hawser_installed.stdout == 'changed'

- name: Restore a binary that was installed by hand
  ansible.builtin.shell:
    chdir: "{{ hawser_release }}"
    removes: "{{ hawser_release }}/hawser"
    cmd: install hawser /usr/bin/hawser.new && mv /usr/bin/hawser.new /usr/bin/hawser
  register: hawser_restored

# Unlike a restart, an upgrade keeps every connection. Unlike a reload, it applies every key.
- name: Have a running hawser take over the changes
  ansible.builtin.shell: |
    if systemctl is-active --quiet hawser; then
        hawser upgrade {{ '--control ' ~ hawser_control | quote if hawser_control else '' }}
    fi
  when:
  - hawser_installed is not changed
  - hawser_configured is changed or hawser_restored is changed or hawser_must_apply | default(false) | bool

- name: Enable and start the service
  ansible.builtin.systemd: {name: hawser, enabled: true, state: started}
