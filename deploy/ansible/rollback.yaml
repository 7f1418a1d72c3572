# Undoes one roll-out, and takes the same variables. Each node that has that package and configuration
# returns to what it had before. One that had no hawser then gets the service stopped and disabled.
#
#   ansible-playbook -i INVENTORY rollback.yaml -e hawser_package=hawser_0.1.0-1_amd64.deb
- name: Roll back hawser
  hosts: "{{ hawser_hosts | default('all') }}"
  serial: "{{ hawser_batches | default([1, '10%']) }}"
  max_fail_percentage: 0
  become: true
  gather_facts: false
  tasks:
  - name: Return to the previous release
    ansible.builtin.import_role: {name: hawser, tasks_from: rollback}
