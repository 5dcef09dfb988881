# For `networking.cilium`, on top of cluster.yaml.
#
# Cilium renames every other conf in /etc/cni/net.d. In the private layout
# containerd reads a folder that Cilium never sees, and Backstop reads Cilium's.
spec:
  containerd:
    configAdditions:
      # Before containerd 2.0: plugins."io.containerd.grpc.v1.cri".cni.conf_dir
      plugins."io.containerd.cri.v1.runtime".cni.conf_dir: /etc/cni/backstop.d
  fileAssets:
    - name: backstop-install-flags
      path: /etc/backstop/install.env
      content: |
        INSTALL_FLAGS="--fallback-when never --runtime-conf-dir /etc/cni/backstop.d"
