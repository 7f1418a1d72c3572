# Returns each node to the package and configuration that it had before its last roll-out. A node
# that had no hawser then gets the service stopped and disabled.
#
#   ansible-playbook -i INVENTORY rollback.yaml
- name: Roll back hawser
  hosts: "{{ hawser_hosts | default('all') }}"
  serial: "{{ hawser_batches | default([1, '10%']) }}"
  max_fail_percentage: 0
  become: true
  gather_facts: false
  tasks:
  - name: Return to the previous release
    ansible.builtin.import_role: {name: hawser, tasks_from: rollback}
