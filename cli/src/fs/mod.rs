//! `tenantry fs`: files in the store.

mod admin;
mod attributes;
mod copy;
mod fsck;
mod load;
mod names;

use anyhow::ensure;
use clap::{Args, Subcommand};
use tenantry_hdfs::client::not_found;
use tenantry_hdfs::rpc::Connection;
use tenantry_hdfs::wire::FileStatus;
use tenantry_hdfs::wire::file_status::Kind;
use tenantry_hdfs::{Exception, calls};
use tenantry_model::Workflow;
use tenantry_yarn::ConnectOptions;

pub use self::names::{mode_letters, modified};
use crate::cluster::Cluster;
use crate::output::Failure;
use crate::store::Store;

#[derive(Args)]
pub struct Fs {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    store: Store,
    /// Act as this user; needs root or the operator role [default: your own name, or your certificate's]
    #[arg(long, global = true, env = "HADOOP_USER_NAME", value_name = "NAME")]
    user: Option<String>,
    /// Charge the work to this workflow [default: the user's]
    #[arg(short, long, global = true, env = "TENANTRY_WORKFLOW", value_name = "NAME", value_parser = Workflow::chosen)]
    workflow: Option<Workflow>,
}

#[derive(Subcommand)]
enum Command {
    /// List directories
    Ls(names::Ls),
    /// Copy local files and folders, or standard input (-), into the store
    Put(copy::Put),
    /// Copy files and directories out of the store
    Get(copy::Get),
    /// Print files
    Cat(copy::Cat),
    /// Make directories
    Mkdir(names::Mkdir),
    /// Move or rename files and directories
    Mv(names::Mv),
    /// Delete files and directories permanently; there is no trash
    Rm(names::Rm),
    /// Show the sizes and quotas of files and directories
    Du(names::Du),
    /// Show the data nodes and their free space
    Df(admin::Df),
    /// List files with missing or under-replicated blocks; exit with 1 if a block is missing
    Fsck(fsck::Fsck),
    /// Set permission bits
    Chmod(attributes::Chmod),
    /// Set the owner, the group or both
    Chown(attributes::Chown),
    /// Show access control lists
    Getfacl(attributes::Getfacl),
    /// Change access control lists
    Setfacl(attributes::Setfacl),
    /// Show extended attributes
    Getfattr(attributes::Getfattr),
    /// Set or remove an extended attribute
    Setfattr(attributes::Setfattr),
    /// Set the replication factor of files
    Setrep(attributes::Setrep),
    /// Set a directory's name quota and space quota
    Quota(admin::Quota),
    /// Recover the lease of a file whose writer has died, or the last block of one that changed after a restored backup
    Recover(admin::Recover),
    /// Move a data node's blocks to the others, so that it can be switched off
    Decommission(admin::Decommission),
    /// Show, enter or leave safe mode, in which the store is read-only
    SafeMode(admin::SafeMode),
    /// Write a new namespace image now, and truncate the journal
    Checkpoint,
    /// Generate load on any HDFS, and show the throughput and latency that the clients see
    Load(load::Load),
}

impl Fs {
    pub fn run(self, cluster: &Cluster) -> anyhow::Result<()> {
        let address = self.store.address(cluster)?;
        let connect = ConnectOptions {
            name_node: Some(address.clone()),
            user: self.user,
            ..ConnectOptions::default()
        };
        let resolver = cluster.session(connect)?;
        let workflow = self.workflow.as_ref().map(Workflow::as_str);
        let name_node =
            Connection::new(&address, calls::NAME_NODE, &resolver.user).for_workflow(workflow);
        let workflow = workflow.unwrap_or(&resolver.user).to_owned();
        let session = &mut Session { name_node, address, workflow, resolver };
        match self.command {
            Command::Ls(ls) => ls.run(session),
            Command::Put(put) => put.run(session),
            Command::Get(get) => get.run(session),
            Command::Cat(cat) => cat.run(session),
            Command::Mkdir(mkdir) => mkdir.run(session),
            Command::Mv(mv) => mv.run(session),
            Command::Rm(rm) => rm.run(session),
            Command::Du(du) => du.run(session),
            Command::Df(df) => df.run(session),
            Command::Fsck(fsck) => fsck.run(session),
            Command::Chmod(chmod) => chmod.run(session),
            Command::Chown(chown) => chown.run(session),
            Command::Getfacl(getfacl) => getfacl.run(session),
            Command::Setfacl(setfacl) => setfacl.run(session),
            Command::Getfattr(getfattr) => getfattr.run(session),
            Command::Setfattr(setfattr) => setfattr.run(session),
            Command::Setrep(setrep) => setrep.run(session),
            Command::Quota(quota) => quota.run(session),
            Command::Recover(recover) => recover.run(session),
            Command::Decommission(decommission) => decommission.run(session),
            Command::SafeMode(mode) => mode.run(session),
            Command::Checkpoint => admin::checkpoint(session),
            Command::Load(load) => load.run(session, cluster),
        }
    }
}

struct Session {
    name_node: Connection,
    address: String,
    /// The one that was named, or else the user's name. The name node may map that to another.
    workflow: String,
    /// Turns what is typed into URLs.
    resolver: tenantry_yarn::Session,
}

/// Something in the store, with its whole path.
struct Entry {
    path: String,
    status: FileStatus,
}

impl Entry {
    fn is_directory(&self) -> bool {
        self.status.kind() == Kind::Directory
    }

    fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// What to do about an entry that has been deleted or moved since it was listed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfVanished {
    Skip,
    Fail,
}

fn is_not_found(why: &anyhow::Error) -> bool {
    why.downcast_ref::<Exception>().is_some_and(|it| it.kind == tenantry_hdfs::Kind::NotFound)
}

fn join(directory: &str, name: &str) -> String {
    format!("{}/{name}", directory.trim_end_matches('/'))
}

fn make_directory(name_node: &mut Connection, path: &str, parents: bool) -> anyhow::Result<()> {
    Ok(name_node.mkdir(path, 0o755, 0o777, parents)?)
}

impl Session {
    /// The whole path for what the user typed.
    fn resolve(&self, typed: &str) -> anyhow::Result<String> {
        let url = self.resolver.resolve(typed).map_err(|why| Failure::BadUsage(why.to_string()))?;
        let elsewhere = format!("for another store, add --name-node {}", url.name_node());
        ensure!(url.name_node() == self.address, Failure::BadUsage(elsewhere));
        Ok(url.path().into())
    }

    fn entry(&mut self, typed: &str) -> anyhow::Result<Entry> {
        let path = self.resolve(typed)?;
        Ok(Entry { status: self.name_node.status(&path)?.ok_or_else(|| not_found(&path))?, path })
    }

    fn is_directory(&mut self, path: &str) -> anyhow::Result<bool> {
        Ok(self.name_node.status(path)?.is_some_and(|status| status.kind() == Kind::Directory))
    }

    /// Whether so many `sources` go into the destination that was typed. If not, one takes its name.
    fn is_into(&mut self, typed: &str, sources: usize) -> anyhow::Result<bool> {
        let path = self.resolve(typed)?;
        let is_into = self.is_directory(&path)?;
        ensure!(is_into || (sources == 1 && !typed.ends_with('/')), "{path} is not a directory");
        Ok(is_into)
    }

    /// What is in a directory, or a file itself.
    fn list(&mut self, path: &str, with_locations: bool) -> anyhow::Result<Vec<Entry>> {
        let entry = |status: FileStatus| {
            let name = std::str::from_utf8(&status.name)?;
            // `get` makes local paths of these.
            ensure!(!name.contains('/') && name != "..", "the name node has listed {name}");
            Ok(Entry { path: if name.is_empty() { path.into() } else { join(path, name) }, status })
        };
        self.name_node.list(path, with_locations)?.into_iter().map(entry).collect()
    }

    /// Visits all that is below a directory, each before what it holds, or else a file itself.
    fn descend(
        &mut self,
        path: &str,
        with_locations: bool,
        if_vanished: IfVanished,
        mut visit: impl FnMut(&mut Self, Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut levels = vec![self.list(path, with_locations)?.into_iter()];
        while let Some(level) = levels.last_mut() {
            let Some(entry) = level.next() else {
                levels.pop();
                continue;
            };
            let inside = if entry.is_directory() {
                self.list(&entry.path, with_locations)
            } else {
                Ok(Vec::new())
            };
            match inside.and_then(|inside| visit(self, entry).map(|()| inside)) {
                Err(why) if if_vanished == IfVanished::Skip && is_not_found(&why) => {}
                inside => levels.push(inside?.into_iter()),
            }
        }
        Ok(())
    }
}
