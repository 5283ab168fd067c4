//! The part of WebHDFS that name and data nodes share: a request's path and parameters, and errors.

use std::convert::Infallible;
use std::str::FromStr;

use axum::extract::{ConnectInfo, FromRequestParts, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use axum::{Json, Router};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tenantry_access::{Caller, Channel, Denial, Port, Right, http};
use tenantry_meter::{ServerLayer, Wire, Workflow};
use tokio_util::sync::CancellationToken as Stop;

use crate::{Exception, Kind, Result, bail};

const PREFIX: &str = "/webhdfs/v1";

/// Who a request is from if it does not say, as in Hadoop.
const ANONYMOUS: &str = "dr.who";

/// Sends every WebHDFS request to `handler`, in the workflow that `identify` gives it.
pub fn routes<S: Clone + Send + Sync + 'static>(
    handler: MethodRouter<S>,
    identify: impl Fn(&WebRequest) -> Workflow + Send + Sync + 'static,
) -> Router<S> {
    // A bad request is refused by the handler, in the form that clients expect.
    let meter = ServerLayer::identifying(move |request| {
        Ok::<_, Infallible>(
            WebRequest::try_from(request).map(|req| identify(&req)).unwrap_or_default(),
        )
    });
    let route = |router: Router<S>, rest| router.route(&format!("{PREFIX}{rest}"), handler.clone());
    ["", "/", "/{*path}"].into_iter().fold(Router::new(), route).layer(meter)
}

/// Serves until `stop`. The routes of `guarded` are for those who may read, and have their [`Caller`].
pub async fn serve(
    port: Port,
    advertised: Option<String>,
    guarded: Router,
    open: Router,
    stop: Stop,
) -> anyhow::Result<()> {
    let own = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let names =
        port.address()?.ip().is_loopback().then(|| advertised.into_iter().chain([own]).collect());
    let router = guarded.layer(from_fn_with_state(Names(names), guard)).merge(open);
    http::serve_with(port, router, |stream| Wire::of(stream).map(ConnectInfo), None, stop).await
}

/// The `Host` names that a loopback port accepts in plaintext, against DNS rebinding. None allows any.
#[derive(Clone)]
struct Names(Option<Vec<String>>);

async fn guard(State(names): State<Names>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    match admit(&head, &names) {
        Ok(caller) => {
            head.extensions.insert(caller);
            next.run(Request::from_parts(head, body)).await
        }
        Err(denial) if tenantry_rpc::is_grpc(&head) => tenantry_rpc::denied(denial).into_http(),
        Err(denial) => (denial.status(), Exception::from(denial)).into_response(),
    }
}

fn admit(request: &Parts, Names(names): &Names) -> Result<Caller, Denial> {
    let (peer, host) = (http::peer(request)?, http::host(request));
    let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
    let is_own = |names: &Vec<String>| names.iter().any(|own| own.eq_ignore_ascii_case(name));
    let caller = match peer.channel {
        Channel::Secure(_) => http::identify(request, |_| false)?,
        _ if http::is_localhost_or_ip(host) || names.as_ref().is_none_or(is_own) => {
            Caller::by_connection(peer)?
        }
        _ => return Err(Denial::Name),
    };
    let is_write = !request.method.is_safe() && request.uri.path().starts_with(PREFIX);
    caller.require(if is_write { Right::Write } else { Right::Read }).map(|()| caller)
}

/// A WebHDFS request.
pub struct WebRequest {
    /// Its method.
    pub method: Method,
    /// Its `op`, in upper case.
    pub operation: String,
    /// The path in the store.
    pub path: String,
    /// Who has sent it.
    pub caller: Caller,
    /// With their names in lower case.
    parameters: Vec<(String, String)>,
}

impl WebRequest {
    /// A parameter's last value, unless it is missing or empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        let (_, text) = self.parameters.iter().rfind(|(given, _)| given == name)?;
        Some(&**text).filter(|text| !text.is_empty())
    }

    /// Each value of a parameter.
    pub fn texts(&self, name: &str) -> Vec<&str> {
        self.parameters.iter().filter(|(given, _)| given == name).map(|(_, text)| &**text).collect()
    }

    /// The words of a list with commas, in upper case. Each must be `known`.
    pub fn words(&self, name: &str, known: &[&str]) -> Result<Vec<String>> {
        let parse = |text: &str| {
            let words = text.split(',').map(|word| word.trim().to_ascii_uppercase());
            words.map(|word| known.contains(&&*word).then_some(word)).collect()
        };
        Ok(self.parsed(name, parse)?.unwrap_or_default())
    }

    /// A number or a truth value.
    pub fn value<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.parsed(name, |text| text.to_ascii_lowercase().parse().ok())
    }

    /// A truth value that is false by default.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.value(name)?.unwrap_or(false))
    }

    /// Permission bits, which are in octal.
    pub fn mode(&self, name: &str) -> Result<Option<u32>> {
        self.parsed(name, |text| u32::from_str_radix(text, 8).ok().filter(|it| *it <= 0o1777))
    }

    /// A parameter that must be there.
    pub fn required(&self, name: &str) -> Result<&str> {
        let missing = || Kind::BadParameter.because(format!("{} needs \"{name}\"", self.operation));
        self.text(name).ok_or_else(missing)
    }

    /// A number that must be there.
    pub fn required_value<T: FromStr + Default>(&self, name: &str) -> Result<T> {
        self.required(name).and(self.value(name)).map(Option::unwrap_or_default)
    }

    /// Who it says that it is from.
    pub fn user(&self) -> &str {
        self.text("doas").or(self.text("user.name")).or(self.caller.name()).unwrap_or(ANONYMOUS)
    }

    /// The error for an operation that is not served here.
    pub fn unsupported(&self) -> Exception {
        let Self { method, operation, .. } = self;
        Kind::BadParameter.because(format!(
            "Invalid value for webhdfs parameter \"op\": {method} {operation} is not supported"
        ))
    }

    fn parsed<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid = |text: &str| {
            Kind::BadParameter
                .because(format!("Invalid value for webhdfs parameter \"{name}\": {text}"))
        };
        self.text(name).map(|text| parse(text).ok_or_else(|| invalid(text))).transpose()
    }
}

impl<S: Sync> FromRequestParts<S> for WebRequest {
    type Rejection = Exception;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        Self::try_from(&*request)
    }
}

impl TryFrom<&Parts> for WebRequest {
    type Error = Exception;

    fn try_from(request: &Parts) -> Result<Self> {
        // A browser says this for a page's script or form, which could claim to be any user.
        if request.headers.contains_key(header::ORIGIN) {
            bail!(Kind::Denied, "a web page may not call WebHDFS");
        }
        let path = request.uri.path().strip_prefix(PREFIX).filter(|path| !path.is_empty());
        let path = percent_decode_str(path.unwrap_or("/")).decode_utf8();
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&request.uri)
            .map_err(|why| Kind::BadParameter.because(why))?;
        let parameters =
            pairs.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
        let mut req = Self {
            caller: request.extensions.get().cloned().ok_or(Denial::Anonymous)?,
            method: request.method.clone(),
            operation: String::new(),
            path: path.map_err(|_| Kind::InvalidPath.because("the path is not UTF-8"))?.into(),
            parameters,
        };
        req.operation = req.text("op").unwrap_or_default().to_ascii_uppercase();
        req.caller.act_as(req.user())?;
        Ok(req)
    }
}

impl IntoResponse for Exception {
    fn into_response(self) -> Response {
        let status = match self.kind {
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::BadParameter | Kind::BadArgument | Kind::InvalidPath | Kind::Unsupported => {
                StatusCode::BAD_REQUEST
            }
            _ => StatusCode::FORBIDDEN,
        };
        let class = self.kind.class();
        let name = class.rsplit(['.', '$']).next();
        let exception = json!({"exception": name, "javaClassName": class, "message": self.message});
        (status, Json(json!({"RemoteException": exception}))).into_response()
    }
}
