{{- if not .Values.agent.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tenantry.metadata" (list . "agent") | nindent 2 }}
data:
  agent.toml: |
    {{- include "tenantry.agentConfig" . | nindent 4 }}
{{- end }}
