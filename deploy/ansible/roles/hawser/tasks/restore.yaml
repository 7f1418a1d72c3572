# Returns to the earlier release in hawser_release.
- name: See whether the node ran hawser then
  ansible.builtin.stat: {path: "{{ hawser_release }}/hawser.toml"}
  register: hawser_earlier_config

- name: Stop and disable hawser
  ansible.builtin.systemd: {name: hawser, enabled: false, state: stopped}
  when: not hawser_earlier_config.stat.exists

- name: Restore the configuration and the package
  when: hawser_earlier_config.stat.exists
  block:
  - ansible.builtin.import_tasks: apply.yaml
  - ansible.builtin.import_tasks: verify.yaml
