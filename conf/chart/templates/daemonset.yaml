{{- $listen := .Values.agent.listen -}}
{{- $setup := ternary "uninstall" "install" .Values.uninstall -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "backstop.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "backstop.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "backstop.selector" . | nindent 6 }}
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "backstop.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: agent
        {{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
        container.apparmor.security.beta.kubernetes.io/{{ $setup }}: unconfined
        container.apparmor.security.beta.kubernetes.io/agent: unconfined
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "backstop.name" . }}
      # The pod must start on a node that has no pod network.
      hostNetwork: true
      dnsPolicy: Default
      # The host's files are reached through its PID 1, so there are no volumes.
      hostPID: true
      enableServiceLinks: false
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{- toYaml (dict $key .) | nindent 6 }}
      {{- end }}
      {{- end }}
      initContainers:
        - name: {{ $setup }}
          {{- include "backstop.container" . | nindent 10 }}
          command: [/backstopctl, on-host, {{ $setup }}]
          args:
            {{- include "backstop.locationArgs" . | trim | nindent 12 }}
            {{- if not .Values.uninstall }}
            {{- include "backstop.settingArgs" . | trim | nindent 12 }}
            {{- end }}
      containers:
        - name: agent
          {{- include "backstop.container" . | nindent 10 }}
          command: [/backstopctl, on-host, agent]
          args:
            - --listen={{ ternary (printf "[%s]" $listen.host) $listen.host (contains ":" $listen.host) }}:{{ $listen.port }}
            - --handover={{ .Values.agent.handover }}
            - --taint={{ .Values.agent.taint }}
            {{- include "backstop.locationArgs" . | trim | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- if .Values.agent.apiServer.host }}
            - name: KUBERNETES_SERVICE_HOST
              value: {{ quote .Values.agent.apiServer.host }}
            - name: KUBERNETES_SERVICE_PORT
              value: {{ quote .Values.agent.apiServer.port }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $listen.port }}}
          livenessProbe:
            httpGet:
              {{- if not (has $listen.host (list "0.0.0.0" "::")) }}
              host: {{ quote $listen.host }}
              {{- end }}
              port: metrics
              path: /healthz
            periodSeconds: 30
            timeoutSeconds: 5
