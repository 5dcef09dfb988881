apiVersion: v2
name: backstop
description: Installs the Backstop CNI meta-plugin on every node and runs its agent
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.22.0-0"
keywords: [cni, network]
