# Puts the requests of hawser's probes in the priority level that serves the Leases of Nodes.
# Without it, a server whose queue for these users is full looks as if it had lost etcd.
# A kubelet's identity does not need it. Keep the users that your hawser runs as, and then:
#   kubectl apply -f flow-schema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: hawser
spec:
  priorityLevelConfiguration: {name: node-high}
  # This is ahead of the built-in schemas for service accounts and for all other users.
  matchingPrecedence: 450
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - {kind: User, user: {name: hawser}}
    - {kind: User, user: {name: "system:kube-proxy"}}
    # A request for all namespaces, such as kube-proxy's own list of Services, does not match.
    resourceRules:
    - apiGroups: [""]
      resources: [services, endpoints]
      verbs: [get, list, watch]
      namespaces: [default]
