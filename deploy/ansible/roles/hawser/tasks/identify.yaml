- name: Require a package
  ansible.builtin.assert:
    that: hawser_package is search('[.](deb|rpm)$')
    fail_msg: Set hawser_package to the path of hawser's .deb or .rpm.
    quiet: true

- name: Read the package's checksum
  ansible.builtin.stat: {path: "{{ hawser_package }}", follow: true}
  delegate_to: localhost
  become: false
  register: hawser_package_file
  failed_when: not hawser_package_file.stat.exists

- name: Name the release after its package and configuration
  ansible.builtin.set_fact:
    hawser_new: "{{ hawser_releases }}/{{ (hawser_package_file.stat.checksum ~ hawser_config) | hash('sha1') }}"

- name: See which release the node has
  ansible.builtin.stat: {path: "{{ hawser_releases }}/current"}
  register: hawser_current
