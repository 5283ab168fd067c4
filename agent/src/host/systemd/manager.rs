//! Calls to systemd over the system bus. Each has a timeout.

use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use futures_util::future::{Either, select, try_join5};
use parking_lot::Mutex;
use serde::Serialize;
use zbus::connection::Builder;
use zbus::{Connection, DynamicType, Message, OwnedObjectPath, OwnedVariant, Variant};

const SERVICE: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
/// A reload of some thousands of units takes a few seconds.
const TIMEOUT: Duration = Duration::from_secs(5);
/// After a timeout, calls fail at once for this long, so that many units do not each wait in turn.
const BACKOFF: Duration = Duration::from_secs(1);

/// A process has one connection. The bus keeps calls in order, so a change that has timed out takes
/// effect before any later question is answered.
static CLIENT: Mutex<Client> = Mutex::new(Client { connection: None, timed_out_at: None });

struct Client {
    connection: Option<Connection>,
    timed_out_at: Option<Instant>,
}

/// A unit whose configuration systemd has.
pub struct LoadedUnit {
    pub name: String,
    path: OwnedObjectPath,
    pub is_transient: bool,
    /// Its main file, unless it has none.
    pub fragment: Option<PathBuf>,
    pub drop_ins: Vec<PathBuf>,
    /// Whether those have changed since systemd read them.
    pub needs_reload: bool,
}

/// None if there is no such unit.
pub fn load(name: &str) -> anyhow::Result<Option<LoadedUnit>> {
    with_bus(async |bus| {
        let path: OwnedObjectPath =
            call(bus, MANAGER_PATH, MANAGER, "LoadUnit", &name).await?.body().deserialize()?;
        let (state, is_transient, fragment, drop_ins, needs_reload) = try_join5(
            get::<String>(bus, &path, "Unit", "LoadState"),
            get(bus, &path, "Unit", "Transient"),
            get::<String>(bus, &path, "Unit", "FragmentPath"),
            get::<Vec<String>>(bus, &path, "Unit", "DropInPaths"),
            get(bus, &path, "Unit", "NeedDaemonReload"),
        )
        .await?;
        Ok((state == "loaded").then(|| LoadedUnit {
            name: name.into(),
            path,
            is_transient,
            fragment: (!fragment.is_empty()).then(|| fragment.into()),
            drop_ins: drop_ins.into_iter().map(Into::into).collect(),
            needs_reload,
        }))
    })
}

/// Such as 252.
pub fn version() -> anyhow::Result<u32> {
    let path = OwnedObjectPath::try_from(MANAGER_PATH)?;
    let text: String = with_bus(async |bus| get(bus, &path, "Manager", "Version").await)?;
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
    numbers.next().with_context(|| format!("systemd has the version {text:?}"))
}

impl LoadedUnit {
    /// A property of its cgroup.
    pub fn get<T: TryFrom<OwnedVariant, Error = zbus::Error>>(
        &self,
        property: &str,
    ) -> anyhow::Result<T> {
        with_bus(async |bus| get(bus, &self.path, &type_of(&self.name), property).await)
    }
}

/// As in the names of its section and of its interface: `Service` for `a.service`.
pub fn type_of(unit: &str) -> String {
    let mut suffix = unit.rsplit('.').next().unwrap_or_default().chars();
    suffix.next().map(|initial| initial.to_ascii_uppercase()).into_iter().chain(suffix).collect()
}

/// Sets a property until the next boot. It outlasts `daemon-reload` and the unit's restarts.
pub fn set<'a>(unit: &str, property: &str, value: impl Into<Variant<'a>>) -> anyhow::Result<()> {
    let arguments = (unit, true, vec![(property, value.into())]);
    with_bus(async |bus| {
        call(bus, MANAGER_PATH, MANAGER, "SetUnitProperties", &arguments).await.map(drop)
    })
    .with_context(|| format!("cannot set {property} of {unit}"))
}

async fn get<T: TryFrom<OwnedVariant, Error = zbus::Error>>(
    bus: &Connection,
    unit: &OwnedObjectPath,
    interface: &str,
    property: &str,
) -> zbus::Result<T> {
    let arguments = (format!("{SERVICE}.{interface}"), property);
    let reply =
        call(bus, unit.as_str(), "org.freedesktop.DBus.Properties", "Get", &arguments).await?;
    reply.body().deserialize::<OwnedVariant>()?.try_into()
}

async fn call(
    bus: &Connection,
    path: &str,
    interface: &str,
    method: &str,
    arguments: &(impl Serialize + DynamicType),
) -> zbus::Result<Message> {
    bus.call_method(Some(SERVICE), path, Some(interface), method, arguments).await
}

fn with_bus<T>(work: impl AsyncFnOnce(&Connection) -> zbus::Result<T>) -> anyhow::Result<T> {
    let mut client = CLIENT.lock();
    let no_answer = || anyhow!("systemd has not answered for {} seconds", TIMEOUT.as_secs());
    if client.timed_out_at.is_some_and(|at| at.elapsed() < BACKOFF) {
        return Err(no_answer());
    }
    let began = Instant::now();
    let attempt = || {
        // The bus may have been restarted.
        let connection =
            match client.connection.take().filter(|connection| !connection.is_closed()) {
                Some(connection) => connection,
                None => connect()
                    .context("cannot reach systemd, for which the system bus has to run")?,
            };
        Ok(zbus::block_on(work(client.connection.insert(connection)))?)
    };
    attempt().map_err(|error: anyhow::Error| {
        if began.elapsed() < TIMEOUT {
            return error;
        }
        client.timed_out_at = Some(Instant::now());
        no_answer()
    })
}

fn connect() -> anyhow::Result<Connection> {
    let builder = Builder::system().method_timeout(TIMEOUT);
    // That timeout does not cover the handshake.
    let (sender, timeout) = tokio::sync::oneshot::channel::<()>();
    std::thread::spawn(move || {
        std::thread::sleep(TIMEOUT);
        drop(sender);
    });
    match zbus::block_on(select(pin!(builder.build()), pin!(tokio::task::unconstrained(timeout)))) {
        Either::Left((connection, _)) => Ok(connection?),
        Either::Right(_) => bail!("the handshake timed out"),
    }
}
