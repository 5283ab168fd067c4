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
    /// Create a certificate authority (CA), and a certificate folder for each host and for the first operator
    Create(Create),
    /// Issue or renew the certificate folder of one user or host
    Issue {
        #[command(flatten)]
        grant: Grant,
        /// With --role node: the host also runs a master or etcd
        #[arg(long)]
        master: bool,
    },
    /// Print a bearer token, for Prometheus, a script or a browser
    Token(Grant),
    /// Revoke all certificates and tokens issued to a name so far
    Revoke {
        /// The output folder of `certs create`
        folder: PathBuf,
        name: Host,
    },
}

#[derive(Args)]
#[command(
    after_help = "A host is the name or address that clients connect to. Add more of them with =, as in a1=10.0.0.1."
)]
pub struct Create {
    /// The output folder
    folder: PathBuf,
    /// Hosts that run a master or etcd; they may run any other daemon too
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', required = true)]
    masters: Vec<Host>,
    /// Other hosts with a data node or a node manager
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    nodes: Vec<Host>,
    /// Hosts that run only an agent. Any number of hosts can share one name
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    agents: Vec<Host>,
    /// The name of the first operator
    #[arg(long, value_name = "NAME", default_value = "admin")]
    operator: Host,
    #[command(flatten)]
    validity: Validity,
}

#[derive(Args)]
pub struct Grant {
    /// The output folder of `certs create`
    folder: PathBuf,
    /// The holder's name. For a reader or a submitter, it is also the user name in the store
    name: Host,
    /// The RBAC role: reader, submitter, operator, agent or node
    #[arg(long)]
    role: Role,
    #[command(flatten)]
    validity: Validity,
}

#[derive(Args)]
struct Validity {
    /// How long the credential is valid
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
