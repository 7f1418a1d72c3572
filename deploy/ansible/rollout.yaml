# Installs or upgrades hawser on one node, and then on a tenth of them at a time. A node that fails
# is rolled back, and no further batch is started.
#
#   ansible-playbook -i INVENTORY rollout.yaml -e hawser_package=hawser_0.1.0-1_amd64.deb
- name: Roll out hawser
  hosts: "{{ hawser_hosts | default('all') }}"
  serial: "{{ hawser_batches | default([1, '10%']) }}"
  max_fail_percentage: 0
  become: true
  gather_facts: false
  roles: [hawser]
