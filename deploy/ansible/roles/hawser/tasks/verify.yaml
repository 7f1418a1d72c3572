# One ready backend is enough, so that a server that is down anyway does not fail the roll-out.
- name: Wait until every service listens, has a ready backend, and is not bypassed
  ansible.builtin.command: hawser status --json {{ '--control ' ~ hawser_control | quote if hawser_control else '' }}
  register: hawser_status
  changed_when: false
  retries: "{{ hawser_verify_attempts }}"
  delay: 2
  vars:
    status: "{{ hawser_status.stdout | from_json }}"
    ports: "{{ status.services | map(attribute='ports') | flatten }}"
    ready_backends: "{{ status.services | map(attribute='backends') | map('selectattr', 'state', 'eq', 'ready') | map('list') | list }}"
  until:
  - hawser_status.rc == 0
  - not status.unprotected | default([])
  - "[] not in ready_backends"
  - status.observing or not ports | rejectattr('listening') | list
  - not ports | selectattr('reclaim', 'defined') | selectattr('reclaim', 'eq', 'auto') | selectattr('bypassing') | list

# rpm only warns if the new binary could not take over.
- name: Check that the installed binary is the one that runs
  ansible.builtin.command: test /proc/{{ (hawser_status.stdout | from_json).pid }}/exe -ef /usr/bin/hawser
  changed_when: false
