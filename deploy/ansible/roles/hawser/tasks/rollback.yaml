- ansible.builtin.import_tasks: identify.yaml

# A node that the roll-out never reached, or that is rolled back already, has another release.
- name: Return to the previous release
  when: hawser_current.stat.lnk_target | default('') == hawser_new
  block:
  - name: Require a previous release
    ansible.builtin.command: test -e {{ hawser_releases | quote }}/previous
    changed_when: false
  - ansible.builtin.import_tasks: restore.yaml
    vars:
      hawser_release: "{{ hawser_releases }}/previous"
  - name: Record that it is the current one
    ansible.builtin.command: mv --no-target-directory previous current
    args: {chdir: "{{ hawser_releases }}"}
