# For `networking.kubenet`, on top of cluster.yaml.
#
# containerd writes the node's conf from a template once it knows the pod
# CIDR, but only while no other conf loads. So Backstop goes inside the
# template, and the hook installs no conf. kops owns
# /etc/containerd/config-cni.template, hence the other path.
# On an IPv6 cluster add {"dst": "::/0"} to the routes, as kops does.
spec:
  containerd:
    configAdditions:
      # Before containerd 2.0: plugins."io.containerd.grpc.v1.cri".cni.conf_template
      plugins."io.containerd.cri.v1.runtime".cni.conf_template: /etc/backstop/kubenet.template
  fileAssets:
    - name: backstop-install-flags
      path: /etc/backstop/install.env
      content: |
        INSTALL_FLAGS=--binaries-only
    - name: backstop-kubenet-template
      path: /etc/backstop/kubenet.template
      content: |
        {
          "cniVersion": "0.3.1",
          "cniVersions": ["0.3.1", "0.4.0", "1.0.0", "1.1.0"],
          "name": "backstop",
          "plugins": [{
            "type": "backstop",
            "capabilities": {"portMappings": true},
            "fallback": {"when": "never"},
            "delegate": {
              "cniVersion": "1.0.0",
              "name": "k8s-pod-network",
              "plugins": [
                {
                  "type": "ptp",
                  "ipam": {
                    "type": "host-local",
                    "ranges": [[{"subnet": "{{.PodCIDR}}"}]],
                    "routes": [{"dst": "0.0.0.0/0"}]
                  }
                },
                {"type": "portmap", "capabilities": {"portMappings": true}}
              ]
            }
          }]
        }
