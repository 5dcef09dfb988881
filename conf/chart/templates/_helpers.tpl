{{- define "backstop.name" -}}
{{- ternary .Release.Name (printf "%s-backstop" .Release.Name) (contains "backstop" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "backstop.selector" -}}
app.kubernetes.io/name: backstop
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "backstop.labels" -}}
{{ include "backstop.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "backstop.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
  {{- toYaml .Values.securityContext | nindent 2 }}
  {{- else }}
  {{- toYaml (omit .Values.securityContext "appArmorProfile") | nindent 2 }}
  {{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{- define "backstop.locationArgs" -}}
{{- with .Values.node }}
{{- range $flag, $value := dict "distro" .distro "bin-dir" .binDir "conf-dir" .confDir "runtime-conf-dir" .runtimeConfDir }}
{{- if $value }}
- {{ printf "--%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Empty flags are passed too: they reset a key that an earlier release set. */}}
{{- define "backstop.settingArgs" -}}
{{- with .Values }}
{{- range $flag, $value := dict
  "fallback-when" .fallback.when
  "fallback-pods" (join "," .fallback.pods)
  "fallback-exclude-pods" (join "," .fallback.excludePods)
  "fallback-hold" .fallback.hold
  "provider" .provider
  "ready-file" .readyFile
  "timeout-add" .timeouts.add
  "timeout-del" .timeouts.del
  "teardown-patience" .teardown.patience }}
- {{ printf "--%s=%s" $flag (default "" $value) | quote }}
{{- end }}
{{- range .extraInstallArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
