# hawser as a static pod on a kubeadm or kubespray worker. Set --backend and the image, then copy:
#   kubeconfig    to /etc/hawser/kubeconfig
#   seccomp.json  to /var/lib/kubelet/seccomp/hawser.json
#   this file     to /etc/kubernetes/manifests/hawser.yaml
apiVersion: v1
kind: Pod
metadata:
  name: hawser
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hawser
spec:
  hostNetwork: true
  # Use the node's resolver, because the cluster's DNS depends on the API.
  dnsPolicy: Default
  priorityClassName: system-node-critical
  # When the kubelet starts a static pod without the API, it reads this number and not the class.
  priority: 2000001000
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 10
  containers:
  - name: hawser
    # This image must be loaded onto the node. To pull from a registry, name the image and use IfNotPresent.
    image: hawser:0.1.0
    imagePullPolicy: Never
    args:
    - run
    - --listen=localhost:6443
    - --backend=10.0.0.1:6443,10.0.0.2:6443,10.0.0.3:6443
    - --kubeconfig=/etc/hawser/kubeconfig
    - --discover
    - --state-dir=/var/lib/hawser
    - --metrics=127.0.0.1:9464
    - --workers=2
    resources:
      requests: {cpu: 25m, memory: 32Mi}
    # Do not use /readyz here. It fails while the servers are down, and a restart would then cut
    # the connections that hawser is keeping open.
    livenessProbe:
      httpGet: {host: 127.0.0.1, port: 9464, path: /livez}
      timeoutSeconds: 5
    securityContext:
      # Only root can read the kubelet's key.
      runAsUser: 0
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      # This pod shares no port and reads only root's files, so it needs no capability. Add NET_ADMIN
      # for --reclaim on a shared port, and DAC_READ_SEARCH for a file that is private to another user.
      capabilities: {drop: [ALL]}
      # RuntimeDefault works too, but usually denies io_uring, and hawser then uses epoll.
      seccompProfile: {type: Localhost, localhostProfile: hawser.json}
    volumeMounts:
    - {name: kubeconfig, mountPath: /etc/hawser/kubeconfig, readOnly: true}
    - {name: ca, mountPath: /etc/kubernetes/pki/ca.crt, readOnly: true}
    - {name: identity, mountPath: /var/lib/kubelet/pki, readOnly: true}
    - {name: state, mountPath: /var/lib/hawser}
  volumes:
  - name: kubeconfig
    hostPath: {path: /etc/hawser/kubeconfig, type: File}
  # With kubespray, the path is /etc/kubernetes/ssl/ca.crt.
  - name: ca
    hostPath: {path: /etc/kubernetes/pki/ca.crt, type: File}
  # The whole directory is mounted, because renewing the certificate creates a new file.
  - name: identity
    hostPath: {path: /var/lib/kubelet/pki, type: DirectoryOrCreate}
  - name: state
    hostPath: {path: /var/lib/hawser, type: DirectoryOrCreate}
