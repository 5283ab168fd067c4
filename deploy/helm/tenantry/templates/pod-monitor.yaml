{{- if .Values.podMonitor.enabled }}
{{- $secret := include "tenantry.tlsSecret" (list . "metrics") }}
{{- range $component := list "controller" "agent" }}
{{- $isController := eq $component "controller" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tenantry.metadata" (list $ $component) | nindent 2 }}
    {{- with $.Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "tenantry.labels" $component | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ ternary "api" "metrics" $isController }}
      scheme: https
      interval: {{ $.Values.podMonitor.interval }}
      tlsConfig:
        # Prometheus calls a pod by its address, which no certificate has.
        serverName: {{ ternary (include "tenantry.controllerHost" $) "agent.tenantry.invalid" $isController }}
        ca:
          secret: { name: {{ $secret }}, key: ca.pem }
        cert:
          secret: { name: {{ $secret }}, key: cert.pem }
        keySecret: { name: {{ $secret }}, key: key.pem }
      # The alert rules and the Grafana dashboard go by these job names.
      relabelings:
        - { targetLabel: job, replacement: {{ ternary "tenantry" "tenantry-agents" $isController }} }
      {{- if $isController }}
      # The agents have these series too, and sums would count them twice.
      metricRelabelings:
        - { sourceLabels: [__name__], regex: "tenantry_(workflow|resource)_.*", action: drop }
      {{- end }}
{{- end }}
{{- end }}
