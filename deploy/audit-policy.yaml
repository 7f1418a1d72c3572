# An audit policy that leaves out the requests of hawser's probes and discovery, and logs the rest.
# If you have a policy, copy the rules with `level: None` to the top of its own: the first match decides.
# A policy cannot match a user agent, so the same reads by any other program of these users are left out too.
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
# Readiness, under any identity. Requests that fail to authenticate are still logged.
- level: None
  userGroups: [system:authenticated]
  verbs: [get]
  nonResourceURLs: [/readyz]

# A kubelet's identity reads its own Lease. The renewals are updates, and are still logged.
- level: None
  userGroups: [system:nodes]
  verbs: [get]
  namespaces: [kube-node-lease]
  resources:
  - {group: coordination.k8s.io, resources: [leases]}

# The heartbeat's watch and discovery, under a kubelet's identity.
- level: None
  userGroups: [system:nodes]
  verbs: [get, list, watch]
  namespaces: [default]
  resources:
  - {group: "", resources: [services, endpoints], resourceNames: [kubernetes]}
  - {group: discovery.k8s.io, resources: [endpointslices], resourceNames: [kubernetes]}

# The same, and the read through to etcd, under other identities. Keep the users that your hawser runs as.
# RKE2's and k3s's agents use the controller's identity for discovery.
- level: None
  users: [system:rke2-controller, system:k3s-controller, system:kube-proxy, hawser]
  verbs: [get, list, watch]
  namespaces: [default]
  resources:
  - {group: "", resources: [services, endpoints], resourceNames: [kubernetes]}
  - {group: discovery.k8s.io, resources: [endpointslices], resourceNames: [kubernetes]}

- level: Metadata
