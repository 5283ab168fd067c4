//! The Helm chart and the plain manifests, without a node. The suite `image` runs them on one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;
use tenantry_tests::kubernetes::ApiServer;
use tenantry_tests::*;

use crate::prometheus::Prometheus;

const CHART: &str = "../deploy/helm/tenantry";
const MANIFESTS: &str = "../deploy/kubernetes";
const OWN_SECRETS: &str = "--set tls.existingSecrets.controller=tenantry-controller.tenantry.svc \
                           --set tls.existingSecrets.agent=agents";

/// Neither Helm nor kubectl gets to see a cluster of the caller's.
fn offline(script: &str) -> Command {
    let mut command = sh(script);
    command.env("KUBECONFIG", "/dev/null");
    command
}

fn template(values: &str) -> Command {
    offline(&format!("helm template tenantry {CHART} --namespace tenantry {values}"))
}

/// The chart's objects, and a folder in which each secret is as a pod would see it.
struct Rendered {
    objects: Vec<Value>,
    folder: TempDir,
}

impl Rendered {
    fn with(values: &str) -> Self {
        let folder = scratch();
        write(folder.path().join("all.yaml"), template(values).ok());
        let as_json = "kubectl patch --local --filename all.yaml --type merge --patch {} -o json";
        let text = offline(as_json).current_dir(&folder).ok();
        let objects = serde_json::Deserializer::from_str(&text).into_iter();
        let rendered = Self { objects: objects.map(|it| it.expect("JSON")).collect(), folder };
        for secret in rendered.of_kind("Secret") {
            let files = rendered.secret(&secret["metadata"]["name"]);
            fs::create_dir(&files).expect("a folder");
            for (name, data) in secret["data"].as_object().expect("data") {
                write(files.join(name), BASE64_STANDARD.decode(text_of(data)).expect("base64"));
            }
        }
        rendered
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    fn secret(&self, name: &Value) -> PathBuf {
        self.folder.path().join(text_of(name))
    }

    /// The secret that the pods of a StatefulSet or a DaemonSet mount.
    fn secret_of(&self, kind: &str) -> PathBuf {
        let pod = &self.of_kind(kind).next().expect(kind)["spec"]["template"]["spec"];
        self.secret(&named(&rows_in(pod, "volumes"), "tls")["secret"]["secretName"])
    }

    /// A controller and an agent with their secrets, and the addresses of their metrics.
    fn start_daemons(&self) -> (Cluster, [String; 2]) {
        let [controller, agent] = ["StatefulSet", "DaemonSet"].map(|kind| self.secret_of(kind));
        let flags = format!("--listen 127.0.0.1:0 --tls {}", controller.display());
        let mut cluster = Cluster::launch("", &flags);
        let config = self.folder.path().join("agent.toml");
        let map = self.of_kind("ConfigMap").next().expect("a config");
        write(&config, text_of(&map["data"]["agent.toml"]));
        let flags = format!(
            "--controller {} --tls {} --config {} --metrics-listen 127.0.0.1:0",
            cluster.url,
            agent.display(),
            config.display()
        );
        cluster.start_agent("", &flags);
        let log = cluster.agents[0].log();
        let metrics = log.split_whitespace().find_map(|word| word.strip_suffix("/metrics"));
        let urls = [cluster.url.as_str(), metrics.expect(&log)];
        let addresses = urls.map(|url| url.trim_start_matches("https://").to_owned());
        (cluster, addresses)
    }
}

fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

#[test]
fn the_chart_passes_lint_and_the_plain_manifests_are_rendered_from_it() {
    offline(&format!("helm lint --strict {CHART} --set podMonitor.enabled=true")).ok();
    let fresh = scratch();
    offline("../deploy/helm/render-manifests.sh \"$0\"").arg(fresh.path()).ok();
    let by_hand = "--exclude kustomization.yaml --exclude namespace.yaml";
    let diff = words("diff", &format!("-ru {by_hand} {MANIFESTS}")).arg(fresh.path()).outcome();
    assert_eq!(diff.code, Some(0), "run deploy/helm/render-manifests.sh:\n{}", diff.stdout);

    let version = env!("CARGO_PKG_VERSION");
    assert!(read(format!("{CHART}/Chart.yaml")).contains(&format!("appVersion: {version}\n")));
    let built = offline(&format!("kubectl kustomize {MANIFESTS}")).ok();
    assert_eq!(built.matches(&format!("image: tenantry:{version}\n")).count(), 2, "{built}");
}

#[test]
fn a_bad_value_is_refused_by_name() {
    for (values, named) in [
        ("--set agent.pod=by-name", "pod"),
        ("--set agent.pods=by-label", "by-workload"),
        ("--set controller.historySize=1Gi", "historySize"),
        ("--set tls.existingSecrets.agent=mine", "both controller and agent"),
        (&format!("{OWN_SECRETS} --set podMonitor.enabled=true"), "existingSecrets.metrics"),
    ] {
        let outcome = template(values).outcome();
        assert!(outcome.code == Some(1) && outcome.stderr.contains(named), "{values}: {outcome:?}");
    }
}

#[test]
fn the_generated_certificates_have_their_roles_and_the_probes_need_none() {
    let rendered = Rendered::with("--set agent.podLabels={team}");
    let (cluster, addresses) = rendered.start_daemons();
    let attempt = |holder: &str, command: &str| {
        let mut call = words(&binary(), &format!("{command} --controller {} --tls", cluster.url));
        call.arg(rendered.secret(&json!(format!("tenantry-{holder}-tls")))).outcome()
    };
    assert_eq!(attempt("metrics", "limit list").code, Some(0));
    for (holder, command, role) in [
        ("metrics", "limit set etl --cpu 1", "reader"),
        ("controller", "limit set etl --cpu 1", "node"),
        ("agent", "limit list", "agent"),
    ] {
        let Outcome { code, stderr, .. } = attempt(holder, command);
        assert!(
            code == Some(1) && stderr.replace(&format!("tenantry-{holder}"), "").contains(role),
            "{stderr}"
        );
    }
    for address in addresses {
        let status = |route: &str| {
            let flags = "-s --noproxy * --insecure -o /dev/null -w %{http_code}";
            words("curl", &format!("{flags} https://{address}/{route}")).ok()
        };
        eventually("it is healthy", || status("healthz") == "200");
        assert_eq!(status("metrics"), "401");
    }
}

/// What the Prometheus Operator makes of a PodMonitor, for a pod at this address.
fn scrape_config(rendered: &Rendered, monitor: &Value, address: &str) -> Value {
    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    let file =
        |selector: &Value| rendered.secret(&selector["name"]).join(text_of(&selector["key"]));
    let tls = &endpoint["tlsConfig"];
    json!({
        "job_name": endpoint["relabelings"][0]["replacement"],
        "scheme": endpoint["scheme"],
        "scrape_interval": "1s",
        "static_configs": [{"targets": [address]}],
        "tls_config": {
            "server_name": tls["serverName"],
            "ca_file": file(&tls["ca"]["secret"]),
            "cert_file": file(&tls["cert"]["secret"]),
            "key_file": file(&tls["keySecret"]),
        },
    })
}

fn assert_prometheus_scrapes_both(rendered: &Rendered) {
    let (_cluster, addresses) = rendered.start_daemons();
    let monitors = ["tenantry-controller", "tenantry-agent"].map(|name| {
        rendered.of_kind("PodMonitor").find(|it| it["metadata"]["name"] == name).expect(name)
    });
    let jobs = monitors.iter().zip(&addresses).map(|(it, at)| scrape_config(rendered, it, at));
    let folder = rendered.folder.path();
    write(
        folder.join("prometheus.yml"),
        json!({"scrape_configs": Vec::from_iter(jobs)}).to_string(),
    );
    let prometheus = Prometheus::start(folder);
    for series in [
        r#"tenantry_agents{job="tenantry"} == 1"#,
        r#"tenantry_agent_connected{job="tenantry-agents"} == 1"#,
    ] {
        eventually(series, || prometheus.finds(series));
    }
}

#[test]
fn slow_prometheus_scrapes_with_the_pod_monitors_settings_and_either_kind_of_certificate() {
    assert_prometheus_scrapes_both(&Rendered::with("--set podMonitor.enabled=true"));

    let values = "--set podMonitor.enabled=true --set tls.existingSecrets.metrics=prometheus";
    let rendered = Rendered::with(&format!("{OWN_SECRETS} {values}"));
    assert_eq!(rendered.of_kind("Secret").count(), 0);
    sh(
        r#""$TENANTRY_BIN" certs create . --masters tenantry-controller.tenantry.svc --agents agents
          "$TENANTRY_BIN" certs issue . prometheus --role reader"#,
    )
    .current_dir(&rendered.folder)
    .ok();
    assert_prometheus_scrapes_both(&rendered);
}

#[test]
fn slow_the_plain_manifests_upgrade_those_of_the_last_release() {
    let api = ApiServer::start();
    let apply = |folder: &Path| api.kubectl("apply --kustomize").arg(folder).ok();
    apply(Path::new("fixtures/kubernetes-0.1.0"));
    apply(Path::new(MANIFESTS));
    for (kind, name) in [("statefulsets", "tenantry-controller"), ("daemonsets", "tenantry-agent")]
    {
        let object = api.get(&format!("/apis/apps/v1/namespaces/tenantry/{kind}/{name}"));
        let pod = &object["spec"]["template"]["spec"];
        assert!(pod["serviceAccountName"] == name && pod["automountServiceAccountToken"].is_null());
        assert_eq!(
            named(&rows_in(pod, "volumes"), "tls")["secret"]["secretName"],
            format!("{name}-tls")
        );
        api.client_of("tenantry", name).list("/api/v1/pods");
    }
}

#[test]
fn slow_an_upgrade_keeps_the_certificates_unless_one_is_missing() {
    let api = ApiServer::start();
    let secrets = "/api/v1/namespaces/tenantry/secrets";
    // The CAs of the secrets, and what would restart the agents.
    let upgrade = || {
        api.helm(&format!("upgrade --install tenantry {CHART} -n tenantry --create-namespace"))
            .ok();
        let authorities = ["controller", "agent", "metrics"].map(|holder| {
            api.get(&format!("{secrets}/tenantry-{holder}-tls"))["data"]["ca.pem"].take()
        });
        assert!(authorities.iter().all(|ca| ca.is_string() && *ca == authorities[0]));
        let mut agents = api.get("/apis/apps/v1/namespaces/tenantry/daemonsets/tenantry-agent");
        (authorities, agents["spec"]["template"].take())
    };
    let first = upgrade();
    assert_eq!(upgrade(), first);
    api.delete(&format!("{secrets}/tenantry-metrics-tls"));
    let renewed = upgrade();
    assert!(renewed.0 != first.0 && renewed.1 != first.1);
}
