{{/*
A component's labels, which are also its selector. Selectors are immutable, so these never change.
No name has the release's in it, since a node can run only one agent.
*/}}
{{- define "tenantry.labels" -}}
app.kubernetes.io/name: tenantry
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* A component's metadata. Takes the root and the component. */}}
{{- define "tenantry.metadata" -}}
name: tenantry-{{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace }}
labels:
  {{- include "tenantry.labels" (index . 1) | nindent 2 }}
{{- end }}

{{- define "tenantry.controllerHost" -}}
tenantry-controller.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "tenantry.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Where a component's pods run. Takes the root and the component. */}}
{{- define "tenantry.scheduling" -}}
{{- $root := index . 0 }}
{{- $fields := pick (get $root.Values (index . 1)) "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- $_ := set $fields "imagePullSecrets" $root.Values.image.pullSecrets }}
{{- range $name, $value := $fields }}
{{- if $value }}
{{- dict $name $value | toYaml | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}

{{/* The probes of a container with this named port. The kubelet does not verify the certificate. */}}
{{- define "tenantry.probes" -}}
startupProbe:
  httpGet: { path: /healthz, port: {{ . }}, scheme: HTTPS }
  periodSeconds: 3
  timeoutSeconds: 5
  failureThreshold: 100
readinessProbe:
  httpGet: { path: /healthz, port: {{ . }}, scheme: HTTPS }
  timeoutSeconds: 5
livenessProbe:
  httpGet: { path: /healthz, port: {{ . }}, scheme: HTTPS }
  periodSeconds: 20
  timeoutSeconds: 10
{{- end }}

{{- define "tenantry.agentConfig" -}}
pods = {{ .Values.agent.pods | quote }}
{{- with .Values.agent.podLabels }}
pod-labels = {{ toJson . }}
{{- end }}

# The kubelet, its container runtime, SSH, kube-system, static pods and pods of the system priority
# classes need no mention.
protect = {{ append .Values.agent.protect (print "k8s:" .Release.Namespace) | toJson }}
{{- with .Values.agent.extraConfig }}

{{ trim . }}
{{- end }}
{{- end }}
