//! The chart on a real node. A node takes minutes to start, so this is one test of many steps.

mod install;
mod limits;
mod neighbours;
mod testbed;

use std::time::Instant;

use self::testbed::Testbed;

type Step = fn(&mut Testbed);

const STEPS: &[(&str, Step)] = &[
    ("helm install gives a first answer", install::helm_install),
    ("the dashboard opens through a port-forward", install::dashboard),
    ("an annotated pod is held", limits::annotated_pod),
    ("an annotated namespace is held", limits::annotated_namespace),
    ("a pod's traffic is held", limits::network),
    ("a rollout keeps its limits", limits::rollout),
    ("a resize stays as the kubelet made it", limits::resize),
    ("helm upgrade keeps the certificates and the limits", install::helm_upgrade),
    ("a noisy pod is named", neighbours::noisy_pod),
    ("a latency target is met", neighbours::latency_target),
    ("the roles were enough, and no daemon has restarted", install::no_denial_or_restart),
    ("helm uninstall leaves the node as it was", install::helm_uninstall),
    ("the plain manifests work as well", install::plain_manifests),
];

#[test]
fn slow_the_chart_from_install_to_uninstall() {
    let began = Instant::now();
    let mut testbed = Testbed::start();
    for (name, step) in STEPS {
        println!("== at {} s: {name}", began.elapsed().as_secs());
        step(&mut testbed);
    }
}
