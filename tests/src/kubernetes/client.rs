//! Calls to an API server over kept connections. kubectl would take a process for each.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::rows_in;

/// How many calls [`ApiClient::create_many`] keeps in flight.
const CONNECTIONS: usize = 8;

/// One user of an API server. A `path` is a URL's, such as `/api/v1/namespaces/shop/pods`.
pub struct ApiClient {
    agent: Agent,
    url: String,
    token: String,
}

impl ApiClient {
    pub(super) fn new(url: &str, ca: &str, token: &str) -> Self {
        let ca = Certificate::from_pem(ca.as_bytes()).expect("a certificate");
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but the product links it"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&[ca]))
            .unversioned_rustls_crypto_provider(provider.into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections_per_host(CONNECTIONS)
            .timeout_global(Some(Duration::from_secs(120)));
        Self { agent: config.build().into(), url: url.into(), token: token.into() }
    }

    /// The status and the body of the reply, whatever they are. The body of a PATCH is a JSON merge
    /// patch, and a null one is left out.
    pub fn call(
        &self,
        method: &str,
        path: &str,
        body: &Value,
    ) -> Result<(u16, String), ureq::Error> {
        let format = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {}", self.token))
            .header("content-type", format!("application/{format}"));
        let mut reply = match body {
            Value::Null => self.agent.run(request.body(())?)?,
            body => self.agent.run(request.body(body.to_string())?)?,
        };
        Ok((reply.status().as_u16(), reply.body_mut().with_config().read_to_string()?))
    }

    /// The object at `path`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.json("GET", path, &Value::Null)
    }

    /// The objects of a collection. `path` may end with selectors.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        rows_in(&self.get(path), "items")
    }

    /// Adds an object to the collection at `path`, and returns it as it is stored.
    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.json("POST", path, object)
    }

    /// Creates `count` objects, several at a time. `nth` gives the collection and the object.
    pub fn create_many(&self, count: usize, nth: impl Fn(usize) -> (String, Value) + Sync) {
        let next = AtomicUsize::new(0);
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|index| *index < count);
        std::thread::scope(|threads| {
            for _ in 0..CONNECTIONS {
                threads.spawn(|| {
                    for (path, object) in std::iter::from_fn(take).map(&nth) {
                        self.succeed("POST", &path, &object);
                    }
                });
            }
        });
    }

    /// Creates a namespace, and the service account without which it admits no pod.
    #[track_caller]
    pub fn create_namespace(&self, name: &str, annotations: &Value) -> Value {
        let namespace = json!({"metadata": {"name": name, "annotations": annotations}});
        let namespace = self.create("/api/v1/namespaces", &namespace);
        self.ensure_default_account(name);
        namespace
    }

    /// Applies a JSON merge patch, in which null removes a field.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.json("PATCH", path, patch)
    }

    /// Deletes an object or a collection with no grace period, which only a kubelet would end.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.succeed("DELETE", path, &json!({"gracePeriodSeconds": 0}));
    }

    /// A controller manager, if there is one, may be first.
    #[track_caller]
    pub(super) fn ensure_default_account(&self, namespace: &str) {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        let reply = self.call("POST", &path, &json!({"metadata": {"name": "default"}}));
        assert!(matches!(reply, Ok((201 | 409, _))), "POST {path}: {reply:?}");
    }

    #[track_caller]
    fn json(&self, method: &str, path: &str, body: &Value) -> Value {
        serde_json::from_str(&self.succeed(method, path, body)).expect("JSON")
    }

    #[track_caller]
    fn succeed(&self, method: &str, path: &str, body: &Value) -> String {
        match self.call(method, path, body) {
            Ok((200..300, reply)) => reply,
            failure => panic!("{method} {path}: {failure:?}"),
        }
    }
}
