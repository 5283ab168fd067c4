//! Overriding and restoring, against model hosts.
//!
//! Each run has two hosts. The owner acts on both, and Tenantry on one. Any read, write or record can
//! fail, and the agent or its guardian can be killed before any of them. The owner can act between
//! any two, except between a read and the writes that follow from it, where the kernel offers no
//! protection. At the end the hosts must be alike.

mod cgroup;
mod unit;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Debug;

use anyhow::bail;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::settings::Rates;
use super::{Backend, Overrides, converge, restore};

/// A cgroup or a unit, as the kernel and systemd keep it.
trait Host: Clone + Debug {
    type Overrides: Overrides + Debug + Serialize + DeserializeOwned;
    type Action: Clone + Debug;

    /// The owner acts on this host, and likewise on `bare`, where there is no Tenantry.
    fn act(&mut self, bare: &mut Self, action: &Self::Action);
    /// The owner sets the very quota that is in force.
    fn adopt(&mut self, bare: &mut Self);
    /// Only a living agent gets events.
    fn read(&mut self, is_agent: bool) -> <Self::Overrides as Overrides>::Snapshot;
    /// Calls `step` before each write to the kernel or call to systemd.
    fn write(
        &mut self,
        change: &<Self::Overrides as Overrides>::Change,
        step: &mut dyn FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()>;
    /// Panics unless the tighter of `desired` and the owner's limits holds.
    fn assert_held(&self, bare: &Self, desired: &Rates);
    fn assert_alike(&self, bare: &Self);
}

#[derive(Clone, Debug)]
enum Fault<A> {
    None,
    Fail,
    Kill,
    /// Before the next read.
    Owner(A),
}

#[derive(Clone, Debug)]
enum Event<A> {
    Limit(Rates, Vec<Fault<A>>),
    Owner(A),
    Adopt,
    /// The guardian undoes everything beside an agent that hangs, and that then goes on.
    Hang(Vec<Fault<A>>),
    Kill(Vec<Fault<A>>),
}

struct World<H: Host> {
    host: H,
    bare: H,
    /// The undo record, as it is stored.
    record: Option<String>,
    faults: VecDeque<Fault<H::Action>>,
    actions: Vec<H::Action>,
    is_agent: bool,
    is_killed: bool,
}

impl<H: Host> World<H> {
    fn step(&mut self) -> anyhow::Result<()> {
        match self.faults.pop_front().filter(|_| !self.is_killed) {
            Some(Fault::Fail) => bail!("it failed"),
            Some(Fault::Kill) => self.is_killed = true,
            Some(Fault::Owner(action)) => self.actions.push(action),
            Some(Fault::None) | None => {}
        }
        if self.is_killed { bail!("it was killed") } else { Ok(()) }
    }
}

impl<H: Host> Backend<H::Overrides> for &RefCell<World<H>> {
    fn read(
        &mut self,
        _: &Rates,
        _: &H::Overrides,
    ) -> anyhow::Result<<H::Overrides as Overrides>::Snapshot> {
        let world = &mut *self.borrow_mut();
        world.step()?;
        world.actions.drain(..).for_each(|action| world.host.act(&mut world.bare, &action));
        Ok(world.host.read(world.is_agent))
    }

    fn write(&mut self, change: &<H::Overrides as Overrides>::Change) -> anyhow::Result<()> {
        let world = &mut *self.borrow_mut();
        let mut host = world.host.clone();
        let outcome = host.write(change, &mut || world.step());
        world.host = host;
        outcome
    }

    fn explain(&self, _: &<H::Overrides as Overrides>::Change) -> String {
        "it did not take".into()
    }
}

struct Run<H: Host> {
    world: RefCell<World<H>>,
    overrides: H::Overrides,
    desired: Rates,
}

impl<H: Host> Run<H> {
    fn begin(&self, is_agent: bool, faults: &[Fault<H::Action>]) {
        let world = &mut *self.world.borrow_mut();
        (world.is_agent, world.is_killed, world.faults) = (is_agent, false, faults.to_vec().into());
    }

    fn converge(&mut self, faults: &[Fault<H::Action>]) {
        self.begin(true, faults);
        let outcome = converge(&mut self.overrides, &self.desired, &mut &self.world, |overrides| {
            let world = &mut *self.world.borrow_mut();
            world.step()?;
            world.record =
                (!overrides.is_empty()).then(|| serde_json::to_string(overrides).unwrap());
            Ok(())
        });
        if self.world.borrow().is_killed {
            return self.kill(&[]);
        }
        assert!(outcome.is_ok() || !faults.is_empty(), "{outcome:?}");
        if outcome.is_ok() {
            let world = self.world.borrow();
            world.host.assert_held(&world.bare, &self.desired);
        }
    }

    /// Says whether it was done.
    fn replay(&self, faults: &[Fault<H::Action>]) -> bool {
        self.begin(false, faults);
        let record = self.world.borrow().record.clone();
        let save = |left| {
            self.world.borrow_mut().record = Some(serde_json::to_string(&left)?);
            Ok(())
        };
        let overrides = record.map(|text| serde_json::from_str::<H::Overrides>(&text).unwrap());
        overrides.is_none_or(|overrides| restore(&overrides, &self.world, save).is_ok())
    }

    fn kill(&mut self, faults: &[Fault<H::Action>]) {
        assert!(self.replay(faults) || self.replay(&[]), "the record cannot be undone");
        let world = &mut *self.world.borrow_mut();
        (world.record, self.overrides) = (None, H::Overrides::default());
        world.host.assert_alike(&world.bare);
    }

    fn play(&mut self, event: &Event<H::Action>) {
        match event {
            Event::Limit(rates, faults) => {
                self.desired = rates.clone();
                self.converge(faults);
            }
            Event::Owner(action) => {
                let world = self.world.get_mut();
                world.host.act(&mut world.bare, action);
            }
            Event::Adopt => {
                self.converge(&[]);
                let world = self.world.get_mut();
                world.host.adopt(&mut world.bare);
                self.converge(&[]);
            }
            Event::Hang(faults) => {
                assert!(self.replay(faults) || self.replay(&[]));
                self.converge(&[]);
            }
            Event::Kill(faults) => self.kill(faults),
        }
    }
}

fn check<H: Host>(
    hosts: impl Strategy<Value = H>,
    rates: impl Strategy<Value = Rates> + 'static,
    actions: BoxedStrategy<H::Action>,
) where
    H::Action: 'static,
{
    let fault = prop_oneof![
        8 => Just(Fault::None),
        1 => Just(Fault::Fail),
        1 => Just(Fault::Kill),
        1 => actions.clone().prop_map(Fault::Owner),
    ];
    let faults = prop::collection::vec(fault, 0..12).boxed();
    let event = prop_oneof![
        6 => (rates, faults.clone()).prop_map(|(rates, faults)| Event::Limit(rates, faults)),
        5 => actions.prop_map(Event::Owner),
        1 => Just(Event::Adopt),
        1 => faults.clone().prop_map(Event::Hang),
        1 => faults.prop_map(Event::Kill),
    ];
    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        cases: 2000,
        failure_persistence: None,
        ..Config::default()
    };
    proptest!(config, |(host in hosts, events in prop::collection::vec(event, 1..12), ends_well: bool)| {
        let (bare, faults, actions) = (host.clone(), VecDeque::new(), Vec::new());
        let world = World { host, bare, record: None, faults, actions, is_agent: true, is_killed: false };
        let mut run = Run { world: world.into(), overrides: H::Overrides::default(), desired: Rates::new() };
        events.iter().for_each(|event| run.play(event));
        if ends_well {
            run.play(&Event::Limit(Rates::new(), Vec::new()));
            assert_eq!(run.world.borrow().record, None);
        }
        run.kill(&[]);
    });
}
