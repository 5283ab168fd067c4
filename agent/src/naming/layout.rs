//! Names for cgroups that nobody has named, from the layouts of systemd and container runtimes.
//!
//! The outermost unit or container wins. Its processes can make any cgroups they like below it,
//! and must not be able to charge their work to somebody else.

use std::path::Path;
use std::sync::Arc;

use tenantry_model::Workflow;

use super::Name;
use super::containers::{Container, Runtimes};
use crate::config::Config;
use crate::host::systemd::{is_slice, is_unit};

/// What runtimes make above their containers. Anywhere else, a container is inside somebody's work.
const RUNTIMES_OWN: [&str; 5] = ["docker", "libpod_parent", "kubepods", "burstable", "besteffort"];

/// The name of the cgroup at `path` below the scope.
pub fn name(path: &Path, runtimes: &Runtimes, config: &Config) -> Name {
    let path = path.to_string_lossy();
    let mut user = None;
    let mut among_slices = true;
    let mut among_runtimes = true;
    let mut above = "";
    let within = |user: Option<&str>, name: &str| {
        Name::from(Workflow::sanitized(&format!("{}/{name}", user.unwrap_or_default())))
    };
    for part in path.split('/') {
        if let Some(container) = Container::at(above, part).filter(|_| among_runtimes) {
            // Only root's runtimes are asked, so a user's container goes by its ID.
            let known = if user.is_none() { runtimes.describe(&container, config) } else { None };
            let Some(known) = known else {
                return Name {
                    provisional: user.is_none(),
                    ..within(user, &container.to_string())
                };
            };
            let provisional = known.is_partial;
            let (protected, named) = (known.is_critical, known.workflow.clone().into());
            return Name { protected, provisional, container: Some(Arc::new(known)), ..named };
        }
        let is_users_manager = user.is_some() && part.starts_with("user@");
        // Each `run` has a scope of its own, which must not become a row of its own.
        if among_slices && above == "tenantry.slice" && part.ends_with(".scope") {
            return within(user, "tenantry");
        }
        if among_slices && is_unit(part) && !is_users_manager {
            return within(user, &part.replace(r"\x2d", "-"));
        }
        if above == "user.slice" && part.starts_with("user-") {
            user = user.or(part.strip_suffix(".slice"));
        }
        among_slices &= is_slice(part) || is_users_manager;
        among_runtimes &= is_slice(part) || is_users_manager || RUNTIMES_OWN.contains(&part);
        above = part;
    }
    Workflow::sanitized(user.unwrap_or(if path.is_empty() { "root" } else { &path })).into()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    const UID: &str = "5f1c2a9e-0b3d-4c7a-9e21-7d6f8a1b2c3d";

    fn named(path: &str, root: &Path) -> (String, bool) {
        let Name { workflow, provisional, .. } =
            name(path.as_ref(), &Runtimes::under(root.into()), &Config::default());
        (workflow.to_string(), provisional)
    }

    #[test]
    fn units_go_by_their_name_and_the_rest_by_their_path() {
        for (path, expected) in [
            ("", "root"),
            ("system.slice/nginx.service/workers", "nginx.service"),
            (
                r"system.slice/system-getty.slice/serial\x2dgetty@ttyS0.service",
                "serial-getty@ttyS0.service",
            ),
            ("user.slice/user-1000.slice/session-3.scope", "user-1000/session-3.scope"),
            (
                "user.slice/user-1000.slice/user@1000.service/app.slice/a.service",
                "user-1000/a.service",
            ),
            ("user.slice/user-1000.slice/user@1000.service/odd", "user-1000"),
            ("a:b", "a:b"),
            ("slurm/uid 7/job.service", "slurm/uid_7/job.service"),
            ("other", "_other"),
            ("tenantry.slice/tenantry-run-1f.scope", "tenantry"),
            (&format!("lxc.payload.a/docker/{ID}"), &format!("lxc.payload.a/docker/{ID}")),
        ] {
            assert_eq!(named(path, "/nowhere".as_ref()), (expected.into(), false));
        }
    }

    #[test]
    fn containers_go_by_their_id_until_their_runtime_names_them() {
        let root = tempfile::tempdir().unwrap();
        let underscored = UID.replace('-', "_");
        let cases = [
            (format!("system.slice/docker-{ID}.scope/init"), "docker:0123456789ab", "docker:web"),
            (format!("docker/{ID}"), "docker:0123456789ab", "docker:web"),
            (
                format!("machine.slice/libpod-{ID}.scope/container"),
                "podman:0123456789ab",
                "podman:db",
            ),
            (format!("machine.slice/libpod-conmon-{ID}.scope"), "podman:0123456789ab", "podman:db"),
            (format!("libpod_parent/libpod-{ID}"), "podman:0123456789ab", "podman:db"),
            (format!("kubepods/burstable/pod{UID}/{ID}"), "k8s:5f1c2a9e-0b3", "k8s:shop/cart-1"),
            (format!("kubepods/pod{UID}"), "k8s:5f1c2a9e-0b3", "k8s:shop/cart-1"),
            (
                format!("kubepods.slice/kubepods-pod{underscored}.slice/docker-{ID}.scope"),
                "k8s:5f1c2a9e-0b3",
                "k8s:shop/cart-1",
            ),
            (
                format!(
                    "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{underscored}.slice"
                ),
                "k8s:5f1c2a9e-0b3",
                "k8s:shop/cart-1",
            ),
        ];
        for (path, by_id, _) in &cases {
            assert_eq!(named(path, root.path()), (by_id.to_string(), true), "{path}");
        }

        for (file, contents) in [
            (
                format!("var/lib/docker/containers/{ID}/config.v2.json"),
                r#"{"Name": "/web"}"#.to_owned(),
            ),
            (
                "var/lib/containers/storage/overlay-containers/containers.json".into(),
                format!(r#"[{{"id": "ff"}}, {{"id": "{ID}", "names": ["db"]}}]"#),
            ),
            (format!("var/log/pods/shop_cart-1_{UID}/0.log"), String::new()),
        ] {
            fs::create_dir_all(root.path().join(&file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), contents).unwrap();
        }
        for (path, _, by_name) in &cases {
            assert_eq!(named(path, root.path()), (by_name.to_string(), false), "{path}");
        }
        let (pod, runtimes) = (format!("kubepods/pod{UID}"), Runtimes::under(root.path().into()));
        let by_workload = toml::from_str("pods = 'by-workload'").unwrap();
        assert_eq!(
            name(pod.as_ref(), &runtimes, &by_workload).workflow.as_str(),
            "k8s:shop/cart/cart-1"
        );
        let rootless =
            format!("user.slice/user-7.slice/user@7.service/user.slice/libpod-{ID}.scope");
        assert_eq!(named(&rootless, root.path()), ("user-7/podman:0123456789ab".into(), false));
    }
}
