{{- if and .Values.confineToOwnNode (semverCompare ">=1.32.0-0" .Capabilities.KubeVersion.Version) -}}
{{- $name := include "backstop.name" . -}}
# RBAC cannot say "only the Node that this pod runs on". The pod's token names that node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-own-node
  labels:
    {{- include "backstop.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: is-the-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  validations:
    - expression: request.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: Backstop's agent may change only the Node that it runs on
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-own-node
  labels:
    {{- include "backstop.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-own-node
  validationActions: [Deny]
{{- end }}
