//! The table of HTTP routes and gRPC calls, tried with curl.

use std::collections::BTreeSet;

use tenantry_tests::*;

use super::*;

const CONTROLLER: u16 = 7420;
const NAME_NODE: u16 = 9870;
const DATA_NODE: u16 = 9864;
const RESOURCE_MANAGER: u16 = 8088;
const NODE_MANAGER: u16 = 8042;

/// A port, a method, the paths, and who may. `JOB` stands for one of the submitter's.
#[rustfmt::skip]
const ROUTES: &[(u16, &str, &str, Allowed)] = &[
    (CONTROLLER, "GET", "/v1/usage /v1/activity /v1/resources /v1/latency /v1/explain /v1/hosts /v1/limits /v1/audit \
        /v1/policy /v1/decisions /v1/observations /v1/series /v1/timeline /v1/incidents /v1/summary /v1/store /v1/jobs /v1/openapi.json \
        /v1/status /metrics / /dashboard/main.js", READ),
    (CONTROLLER, "GET", "/v1/backup", OPERATE),
    (CONTROLLER, "tenantry.v1.Journal", "GetCheckpoint", NO_ROLE),
    (CONTROLLER, "POST", "/v1/limits /v1/limits/apply /v1/limits/renew /v1/policy /v1/throttles", OPERATE),
    (CONTROLLER, "DELETE", "/v1/limits /v1/policy", OPERATE),
    (CONTROLLER, "POST", "/v1/names/check", READ),
    (CONTROLLER, "POST", "/v1/latency", MEASURE),
    (CONTROLLER, "tenantry.v1.Controller", "GetUsage GetActivity ListResources GetLatency Explain ListHosts ListLimits \
        ListAudit GetPolicy ListDecisions ListObservations GetSeries GetTimeline ListIncidents GetSummary GetStore ListJobs CheckNames", READ),
    (CONTROLLER, "tenantry.v1.Controller", "SetLimits ApplyLimits ClearLimits RenewLimits ApplyPolicy ClearPolicy SetThrottles", OPERATE),
    (CONTROLLER, "tenantry.v1.Controller", "PushLatency", MEASURE),
    (CONTROLLER, "tenantry.v1.Fleet", "Follow", REPORT),
    (CONTROLLER, "grpc.health.v1.Health", "Check", READ),
    (CONTROLLER, "grpc.reflection.v1.ServerReflection", "ServerReflectionInfo", READ),
    (CONTROLLER, "grpc.reflection.v1alpha.ServerReflection", "ServerReflectionInfo", READ),

    (NAME_NODE, "GET", "/ /metrics /v1/status /webhdfs/v1/?op=LISTSTATUS /webhdfs/v1/file?op=OPEN", READ),
    (NAME_NODE, "GET", "/webhdfs/v1/?op=LISTSTATUS&user.name=root /webhdfs/v1/?op=LISTSTATUS&doas=root", &["operator", "node"]),
    (NAME_NODE, "GET", "/v1/backup", OPERATE),
    (NAME_NODE, "tenantry.v1.Journal", "GetCheckpoint", NO_ROLE),
    (NAME_NODE, "tenantry.v1.NameNode", "GetHealth", READ),
    (NAME_NODE, "PUT", "/webhdfs/v1/made?op=MKDIRS /webhdfs/v1/new?op=CREATE", WRITE),
    (NAME_NODE, "POST", "/webhdfs/v1/file?op=APPEND", WRITE),
    (NAME_NODE, "DELETE", "/webhdfs/v1/none?op=DELETE", WRITE),
    (DATA_NODE, "GET", "/webhdfs/v1/file?op=OPEN /webhdfs/v1/file?op=GETFILECHECKSUM", READ),
    (DATA_NODE, "GET", "/webhdfs/v1/file?op=OPEN&user.name=root", &["operator", "node"]),
    (DATA_NODE, "PUT", "/webhdfs/v1/new?op=CREATE&overwrite=true&permission=777", WRITE),
    (DATA_NODE, "POST", "/webhdfs/v1/none?op=APPEND", WRITE),

    (RESOURCE_MANAGER, "GET", "/v1/status /metrics /cluster \
        /ws/v1/cluster /ws/v1/cluster/info /ws/v1/cluster/metrics /ws/v1/cluster/scheduler /ws/v1/cluster/nodes \
        /ws/v1/cluster/nodes/a:1 /ws/v1/cluster/apps /ws/v1/cluster/apps/JOB /ws/v1/cluster/apps/JOB/state \
        /ws/v1/cluster/apps/JOB/queue /ws/v1/cluster/apps/JOB/appattempts", READ),
    (RESOURCE_MANAGER, "tenantry.v1.ResourceManager", "List GetStatus GetOverview GetSummary", READ),
    (RESOURCE_MANAGER, "GET", "/v1/backup", OPERATE),
    (RESOURCE_MANAGER, "tenantry.v1.Journal", "GetCheckpoint", NO_ROLE),
    (RESOURCE_MANAGER, "POST", "/ws/v1/cluster/apps /ws/v1/cluster/apps/new-application", SUBMIT),
    (RESOURCE_MANAGER, "PUT", "/ws/v1/cluster/apps/JOB/state", SUBMIT),
    (RESOURCE_MANAGER, "tenantry.v1.ResourceManager", "NewId GetDefaultWorkflow Submit Kill GetJobToken", SUBMIT),
    (RESOURCE_MANAGER, "tenantry.v1.ResourceManager", "Drain", OPERATE),
    (RESOURCE_MANAGER, "tenantry.v1.ResourceManager", "Heartbeat", SERVE),
    (RESOURCE_MANAGER, "tenantry.v1.ResourceManager", "Allocate", NO_ROLE),
    (NODE_MANAGER, "GET", "/v1/logs/JOB/a?offset=0&length=1 /v1/shuffle/JOB/a?offset=0&length=1", NO_ROLE),
    (NODE_MANAGER, "GET", "/mapOutput?job=JOB&reduce=0&map=a", NO_ROLE),
    (NODE_MANAGER, "tenantry.v1.NodeManager", "Spill LocalShuffle ListLogs", NO_ROLE),
];

struct Route {
    /// Lines of curl's config, with `SCHEME` left open.
    config: String,
    name: String,
    allowed: Allowed,
}

fn routes(job: &str) -> Vec<Route> {
    let route = |&(port, method, _, allowed): &(u16, &str, &str, Allowed), path: &str| {
        let (name, config) = match method {
            _ if method.contains('.') => (
                format!("/{method}/{path}"),
                "header content-type:application/grpc\ndata-binary @empty.grpc".into(),
            ),
            "GET" | "DELETE" => (path.into(), format!("request {method}")),
            _ => (path.into(), format!("request {method}\njson {{}}")),
        };
        let config =
            format!("url SCHEME://10.77.1.2:{port}{}\n{config}\n", name.replace("JOB", job));
        Route {
            config,
            name: format!("{port} {} {name}", if method.contains('.') { "gRPC" } else { method }),
            allowed,
        }
    };
    ROUTES
        .iter()
        .flat_map(|row| row.2.split_whitespace().map(move |path| route(row, path)))
        .collect()
}

/// For each route, whether it has let a caller in who adds these lines to curl's config.
fn admissions(fleet: &Fleet, routes: &[Route], scheme: &str, credential: &str) -> Vec<bool> {
    let common = "silent\nhttp1.1\ngloboff\nmax-time 10\ncacert tls/admin/ca.pem\noutput /dev/null\nwrite-out \"%{http_code} %header{grpc-status}\\n\"\n";
    let each = routes
        .iter()
        .map(|route| format!("{}{common}{credential}\n", route.config.replace("SCHEME", scheme)));
    // In HTTP/2, curl now and then takes a refusal that overtakes its request for a broken stream.
    write(fleet.home().join("curl.config"), Vec::from_iter(each).join("next\n"));
    let answers = fleet.sh("curl --config curl.config || true").ok();
    assert_eq!(answers.lines().count(), routes.len());
    let is_admitted = |(route, answer): (&Route, &str)| {
        assert!(!answer.starts_with("000"), "{} has not answered", route.name);
        !matches!(answer.split(' ').collect::<Vec<_>>()[..], ["401" | "403", _] | [_, "7" | "16"])
    };
    routes.iter().zip(answers.lines()).map(is_admitted).collect()
}

/// Returns the number of requests.
pub fn try_all(fleet: &Fleet) -> usize {
    write(fleet.home().join("empty.grpc"), [0; 5]);
    let job = fleet.sh("tenantry job run --tls tls/submitter --detach -- true").ok();
    let routes = routes(&job.trim().replace("job", "application"));
    check_that_none_is_missing(fleet, &routes);

    let certificate = |role| format!("cert tls/{role}/cert.pem\nkey tls/{role}/key.pem");
    let token =
        |role| format!("oauth2-bearer {}", read(fleet.home().join(format!("{role}.token"))).trim());
    let mut callers = vec![
        ("http", String::new(), "nobody in plaintext"),
        ("https", String::new(), "nobody"),
        ("https", "oauth2-bearer tenantry1.e30.AAAA".into(), "a forger"),
    ];
    callers.extend(
        ROLES
            .iter()
            .flat_map(|role| [certificate(role), token(role)].map(|it| ("https", it, *role))),
    );
    let mut wrong = Vec::new();
    for (scheme, credential, who) in &callers {
        for (route, is_admitted) in
            routes.iter().zip(admissions(fleet, &routes, scheme, credential))
        {
            // A node's heartbeats go by its certificate alone.
            let is_due = route.allowed.contains(who)
                && (route.allowed != SERVE || credential.starts_with("cert"));
            wrong.extend(
                (is_admitted != is_due)
                    .then(|| format!("{}: {who}, {credential:.6}: {is_admitted}", route.name)),
            );
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");

    let probe = "curl -sf --cacert tls/admin/ca.pem https://10.77.1.2:7420/healthz";
    assert_eq!(fleet.sh(probe).ok(), "ok\n", "the one route that needs no credential");

    // A browser sends what it holds for any page that asks.
    let operator = r#"curl -s -o /dev/null -w %{http_code} --cacert tls/admin/ca.pem --user "any:$(cat operator.token)""#;
    for (more, status) in [
        ("7420/", "200"),
        ("7420/v1/policy -X DELETE -H Origin:https://a.example", "403"),
        ("8088/tenantry.v1.ResourceManager/NewId -X POST -H Origin:null", "403"),
    ] {
        assert_eq!(fleet.sh(format!("{operator} https://10.77.1.2:{more}")).ok(), status, "{more}");
    }
    callers.len() * routes.len()
}

/// By what the controller says of itself, and by the routes in the other daemons' sources.
fn check_that_none_is_missing(fleet: &Fleet, routes: &[Route]) {
    let names: BTreeSet<_> =
        routes.iter().map(|route| route.name.split('?').next().unwrap()).collect();
    let json = fleet.sh(
        r#"curl -s --cacert tls/admin/ca.pem --oauth2-bearer "$(cat reader.token)" https://10.77.1.2:7420/v1/openapi.json |
            jq -r '.paths | to_entries[] | "7420 \(.value | keys[] | ascii_upcase) \(.key)"'"#,
    ).ok();
    let grpc = sh(r"sed -n 's/^  rpc \([A-Za-z]*\).*/\/\1/p' ../crates/api/proto/tenantry/v1/controller.proto ../crates/api/proto/tenantry/v1/fleet.proto").ok();
    let others = sh(r#"grep -rhoP '\.route\("\K/[^"]+|= "\K/tenantry\.[^"]+' ../scheduler/*-manager ../scheduler/yarn ../storage-node \
        ../crates/api ../crates/service --include '*.rs' --exclude control.rs |
        sed 's/{id}/JOB/; s/{application}/JOB/; s/{address}/a:1/; s/{name}/a/'"#).ok();
    for listed in [json, grpc, others] {
        assert!(listed.lines().count() > 20, "{listed}");
        let missing: Vec<_> =
            listed.lines().filter(|end| !names.iter().any(|name| name.ends_with(end))).collect();
        assert!(missing.is_empty(), "the table lacks {missing:?}");
    }
}
