{{/* The name of the secret of controller, agent or metrics. Takes the root and that word. */}}
{{- define "tenantry.tlsSecret" -}}
{{- $holder := index . 1 }}
{{- get (index . 0).Values.tls.existingSecrets $holder | default (printf "tenantry-%s-tls" $holder) }}
{{- end }}

{{/*
The data of each generated secret, in JSON: none, if the secrets are the user's own.

An upgrade keeps those that are in the cluster. The CA's key is stored nowhere, so if one secret is
missing, all are replaced. Helm cannot set an organizational unit, so a certificate has its role in
the DNS name ROLE.tenantry.invalid.
*/}}
{{- define "tenantry.generatedTls" -}}
{{- $existing := .Values.tls.existingSecrets }}
{{- if or $existing.controller $existing.agent $existing.metrics }}
  {{- if not (and $existing.controller $existing.agent) }}
    {{- fail "tls.existingSecrets needs both controller and agent, since they must share a CA" }}
  {{- end }}
  {{- if and .Values.podMonitor.enabled (not $existing.metrics) }}
    {{- fail "the PodMonitor needs a reader's certificate; name its secret in tls.existingSecrets.metrics" }}
  {{- end }}
{{- /* Several templates call this, and must all see the same certificates. */}}
{{- else if not (hasKey . "generatedTls") }}
  {{- $names := dict
    "controller" (list "node.tenantry.invalid" (include "tenantry.controllerHost" .) "localhost")
    "agent" (list "agent.tenantry.invalid")
    "metrics" (list "reader.tenantry.invalid") }}
  {{- $secrets := dict }}
  {{- range $holder, $_ := $names }}
    {{- with (lookup "v1" "Secret" $.Release.Namespace (printf "tenantry-%s-tls" $holder)).data }}
      {{- $_ := set $secrets $holder . }}
    {{- end }}
  {{- end }}
  {{- if ne (len $secrets) (len $names) }}
    {{- $days := int .Values.tls.days }}
    {{- $ca := genCAWithKey "Tenantry" $days (genPrivateKey "ecdsa") }}
    {{- range $holder, $dnsNames := $names }}
      {{- $addresses := ternary (list "127.0.0.1" "::1") list (eq $holder "controller") }}
      {{- $own := genSignedCertWithKey (print "tenantry-" $holder) $addresses $dnsNames $days $ca (genPrivateKey "ecdsa") }}
      {{- $_ := set $secrets $holder (dict "ca.pem" (b64enc $ca.Cert) "cert.pem" (b64enc $own.Cert) "key.pem" (b64enc $own.Key)) }}
    {{- end }}
  {{- end }}
  {{- $_ := set . "generatedTls" $secrets }}
{{- end }}
{{- get . "generatedTls" | default dict | toJson }}
{{- end }}

{{/*
A component's pod annotations, in YAML. A daemon reads its certificates and its config when it
starts, so their digests are here to restart it. Takes the root and the component.
*/}}
{{- define "tenantry.podAnnotations" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 }}
{{- $annotations := deepCopy (get $root.Values $component).podAnnotations }}
{{- with get (include "tenantry.generatedTls" $root | fromJson) $component }}
  {{- $_ := set $annotations "checksum/tls" (get . "cert.pem" | sha256sum) }}
{{- end }}
{{- if and (eq $component "agent") (not $root.Values.agent.existingConfigMap) }}
  {{- $_ := set $annotations "checksum/config" (include "tenantry.agentConfig" $root | sha256sum) }}
{{- end }}
{{- with $annotations }}
{{- dict "annotations" . | toYaml | nindent 6 }}
{{- end }}
{{- end }}
