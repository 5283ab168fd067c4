//! `tenantry certs`: a cluster's certificates and tokens.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::{Args, Subcommand};
use tenantry_access::{Authority, Host, Role};

use crate::flags;
use crate::output::{self, Failure};

#[derive(Subcommand)]
pub enum Certs {
    /// Make a cluster's authority, a folder for each host, and one for its first operator
    Create(Create),
    /// Make or renew the folder of one more person or host
    Issue {
        #[command(flatten)]
        grant: Grant,
        /// For a node that also runs a master or etcd
        #[arg(long)]
        master: bool,
    },
    /// Print a bearer token, for Prometheus, a script or a browser
    Token(Grant),
    /// Void all certificates and tokens that a name has been given so far
    Revoke {
        /// The folder that `create` has made
        folder: PathBuf,
        name: Host,
    },
}

#[derive(Args)]
#[command(
    after_help = "A host is the name or address by which others call it. Give it several as a1=10.0.0.1."
)]
pub struct Create {
    /// Where to put them
    folder: PathBuf,
    /// The hosts that run a master or etcd, and anything else
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', required = true)]
    masters: Vec<Host>,
    /// Other hosts with a data node or a node manager
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    nodes: Vec<Host>,
    /// Hosts with only an agent. Any number can share one name
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    agents: Vec<Host>,
    /// The first operator
    #[arg(long, value_name = "NAME", default_value = "admin")]
    operator: Host,
    #[command(flatten)]
    validity: Validity,
}

#[derive(Args)]
pub struct Grant {
    /// The folder that `create` has made
    folder: PathBuf,
    /// Whose it is. A submitter is this user in the store
    name: Host,
    /// reader, submitter, operator, agent or node
    #[arg(long)]
    role: Role,
    #[command(flatten)]
    validity: Validity,
}

#[derive(Args)]
struct Validity {
    /// How long it holds
    #[arg(long = "for", value_name = "TIME", default_value = "1year", value_parser = lifetime)]
    lifetime: Duration,
}

impl Certs {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Create(create) => create.run(),
            Self::Issue { grant: Grant { folder, name, role, validity }, master } => {
                ensure!(
                    !master || role == Role::Node,
                    Failure::BadUsage("--master goes with --role node".into())
                );
                let authority = Authority::open(&folder)?;
                let made = match master {
                    true => authority.issue_master(&name, validity.lifetime),
                    false => authority.issue(&name, role, validity.lifetime),
                };
                output::print(made?.display())
            }
            Self::Token(Grant { folder, name, role, validity }) => {
                output::print(Authority::open(&folder)?.token(&name, role, validity.lifetime)?)
            }
            Self::Revoke { folder, name } => {
                let list = Authority::open(&folder)?.revoke(&name)?;
                output::say(
                    "Copy this file into each host's --tls folder, and reload its daemons:",
                );
                output::print(list.display())
            }
        }
    }
}

impl Create {
    fn run(self) -> anyhow::Result<()> {
        let Self { folder, masters, nodes, agents, operator, validity: Validity { lifetime } } =
            self;
        let mut names = BTreeSet::new();
        for Host { name, .. } in masters.iter().chain(&nodes).chain(&agents).chain([&operator]) {
            ensure!(names.insert(name), Failure::BadUsage(format!("{name} is given twice")));
        }
        let authority = Authority::create(&folder)?;
        for host in &masters {
            output::print(authority.issue_master(host, lifetime)?.display())?;
        }
        for (hosts, role) in
            [(nodes, Role::Node), (agents, Role::Agent), (vec![operator], Role::Operator)]
        {
            for host in hosts {
                output::print(authority.issue(&host, role, lifetime)?.display())?;
            }
        }
        say!(
            "Give each its own folder, to be named with --tls. Keep {} off the cluster.",
            folder.join("authority").display()
        );
        Ok(())
    }
}

fn lifetime(text: &str) -> anyhow::Result<Duration> {
    let lifetime = flags::period(text)?;
    ensure!(lifetime <= Authority::LIFETIME, "the authority itself lasts only 20 years");
    Ok(lifetime)
}
