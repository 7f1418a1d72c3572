- ansible.builtin.import_tasks: identify.yaml

- name: Copy the package to the node
  ansible.builtin.copy: {src: "{{ hawser_package }}", dest: "{{ hawser_new }}/", mode: "0644"}

- name: Copy the configuration to the node
  ansible.builtin.copy: {content: "{{ hawser_config }}", dest: "{{ hawser_new }}/hawser.toml", mode: "0644"}

# The links `current` and `previous` name releases. A release with no configuration stands for a node
# without hawser. One that was installed by hand has a binary in place of a package.
- name: Record what the node had before its first roll-out
  ansible.builtin.shell:
    chdir: "{{ hawser_releases }}"
    creates: "{{ hawser_releases }}/current/hawser.toml"
    cmd: |
      set -e
      mkdir -p original
      if systemctl is-active --quiet hawser; then cp /usr/bin/hawser /etc/hawser/hawser.toml original/; fi
      ln -sfn "$PWD/original" current

- name: Change to the new release
  vars:
    hawser_release: "{{ hawser_new }}"
  block:
  - ansible.builtin.import_tasks: apply.yaml
    vars:
      # A run that was interrupted may have written the file, and not applied it.
      hawser_must_apply: "{{ hawser_current.stat.lnk_target | default('') != hawser_new }}"
  - ansible.builtin.import_tasks: verify.yaml
  rescue:
  - name: Note the failure
    ansible.builtin.set_fact:
      hawser_failure: "{{ ansible_failed_result.stderr | default('', true) or ansible_failed_result.msg | default('') }}"
  - ansible.builtin.import_tasks: restore.yaml
    vars:
      hawser_release: "{{ hawser_releases }}/current"
  - name: Stop the roll-out
    ansible.builtin.fail:
      msg: "The new release failed, and this node is rolled back. {{ hawser_failure }}"

- name: Record the release, and delete those before the previous one
  ansible.builtin.shell:
    chdir: "{{ hawser_releases }}"
    cmd: |
      set -e
      new={{ hawser_new | quote }}
      if [ current -ef "$new" ]; then exit; fi
      ln -sfn "$(readlink current)" previous
      ln -sfn "$new" current
      for old in original ????????????????????????????????????????; do
          if ! [ "$old" -ef current ] && ! [ "$old" -ef previous ]; then rm -rf "$old"; fi
      done
      echo changed
  register: hawser_recorded
  changed_when: hawser_recorded.stdout == 'changed'
