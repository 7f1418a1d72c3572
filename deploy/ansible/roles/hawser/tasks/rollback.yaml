- name: Find the previous release
  ansible.builtin.stat: {path: "{{ hawser_releases }}/previous"}
  register: hawser_previous

# A node that the roll-out never reached, or that is rolled back already, has none.
- name: Return to it
  when: hawser_previous.stat.exists
  block:
  - ansible.builtin.import_tasks: restore.yaml
    vars:
      hawser_release: "{{ hawser_releases }}/previous"
  - name: Record that it is the current one
    ansible.builtin.command: mv --no-target-directory previous current
    args: {chdir: "{{ hawser_releases }}"}
