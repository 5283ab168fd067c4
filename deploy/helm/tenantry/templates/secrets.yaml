{{- range $holder, $data := include "tenantry.generatedTls" . | fromJson }}
---
apiVersion: v1
kind: Secret
metadata:
  name: tenantry-{{ $holder }}-tls
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "tenantry.labels" $holder | nindent 4 }}
type: Opaque
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
